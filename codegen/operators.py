"""The ONNX operators that compile, read from the rules that compile them."""

from collections import defaultdict

from . import ops
from .matching import RULES
from .rewrites.table import NOTES

CLAIMING_PRIORITY = 1  # rules above it are fusions


def supported_operators() -> dict[str, str]:
    """Each operator's limits, or "" if it has none, in alphabetical order."""
    ops.import_all()
    notes = defaultdict(list, {op: [note] for op, note in NOTES.items()})
    for rule in RULES:
        for op in rule.ops if rule.priority <= CLAIMING_PRIORITY else ():
            notes[op].append(rule.note)
    return {op: "; ".join(sorted(set(filter(None, notes[op])))) for op in sorted(notes)}


def markdown_table() -> str:
    """The same, with one row for all the operators that have the same limits."""
    groups = defaultdict(list)
    for op, note in supported_operators().items():
        groups[note].append(op)
    rows = [f"| {', '.join(names)} | {note} |" for note, names in groups.items()]
    return "\n".join(["| Operators | Forms |", "|---|---|", *rows])
