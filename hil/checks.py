"""The checks that a build must pass, each with a sentence that says how it went."""

from collections.abc import Iterator
from dataclasses import replace

from liteemg.codegen.build import Manifest
from liteemg.common.wording import counted

from . import metrics
from .evaluation import Evaluation, Outputs
from .limits import DEFAULT_MIN_AGREEMENT, FEWEST_DECISIONS, Limits
from .report import Check
from .streamed import Streamed
from .trials import Trials


def exactness_check(manifest: Manifest, trials: Trials) -> Check:
    layers = manifest.program.layers
    detail = f"every layer equals the integer reference on {counted(len(trials.outputs), 'input')}"
    if tolerance := max(layer.arithmetic.tolerance for layer in layers):
        detail += f", float stages to within {counted(tolerance, 'step')}"
    return Check("bit-exact", not trials.problem, trials.problem or detail)


def streaming_check(streamed: Streamed) -> Check:
    detail = f"each of {streamed.decisions} streamed decisions equals that of its whole window"
    return Check("streaming", not streamed.problem, streamed.problem or detail)


def sqnr_check(name: str, what: str, sqnr_db: float, limits: Limits) -> Check:
    detail = f"SQNR {what} is {sqnr_db:.1f} dB; the floor is {limits.min_sqnr_db:g} dB"
    return Check(name, sqnr_db >= limits.min_sqnr_db, detail)


def latency_check(slowest_ms: float, trials: Trials, max_ms: float) -> Check:
    detail = (
        f"the slowest of {counted(len(trials.cycles), 'run')} took {slowest_ms:.3f} ms, "
        f"{trials.timing}; the budget is {max_ms:g} ms"
    )
    return Check("latency", slowest_ms <= max_ms, detail)


def closeness_checks(
    evaluation: Evaluation, truth: metrics.Truth, limits: Limits, causes: list[str]
) -> list[Check]:
    """Each output against the float model. One that fails also gives the likely `causes`."""
    return [
        check if check.passed else replace(check, detail="; ".join([check.detail, *causes]))
        for check in _closeness_checks(evaluation, truth, limits)
    ]


def _agreement_check(name: str, output: Outputs, floor: float) -> Check:
    share = metrics.agreement(output)
    detail = f"top-1 of {output.name!r} agrees with float on {share:.1%}; the floor is {floor:.1%}"
    return Check(name, share >= floor, detail)


def _closeness_checks(
    evaluation: Evaluation, truth: metrics.Truth, limits: Limits
) -> Iterator[Check]:
    for number, output in enumerate(evaluation.outputs):
        suffix = f" of output {number}" if number else ""
        if problem := metrics.float_problem(output):
            yield Check(f"sqnr{suffix}", False, problem)
            continue
        if not output.is_index:
            sqnr_db = metrics.sqnr_db(output.float, output.int8)
            yield sqnr_check(f"sqnr{suffix}", f"of {output.name!r}", sqnr_db, limits)
        classifies = output.is_index or (number == 0 and truth.classes is not None)
        if limits.min_agreement is not None and (classifies or number == 0):
            yield _agreement_check(f"agreement{suffix}", output, limits.min_agreement)
        elif classifies and metrics.decisions(output, output.float).size >= FEWEST_DECISIONS:
            yield _agreement_check(f"agreement{suffix}", output, DEFAULT_MIN_AGREEMENT)
