"""Every rewrite, and the operators that have no other way to be compiled."""

from . import gemm, padding, qoperator, recurrent, stft

REWRITES = (
    gemm.REWRITES | padding.REWRITES | qoperator.REWRITES | recurrent.REWRITES | stft.REWRITES
)
NOTES = {
    **dict.fromkeys(qoperator.CLAIMED, qoperator.NOTE),
    **dict.fromkeys(recurrent.REWRITES, recurrent.NOTE),
    "If": "a condition that shapes and constants decide",
}
UNREWRITTEN = {op: f"it is outside what is supported ({note})" for op, note in NOTES.items()}
