"""Run one job on several targets at once."""

import re
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

from liteemg.common.errors import InputError, TargetError


def on_each[Result](
    targets: Sequence[str], job: Callable[[str], Result]
) -> dict[str, Result | TargetError]:
    """What `job` gave for each target. A board that cannot be reached does not stop the others."""
    if len(set(map(_tag, targets))) < len(targets):
        raise InputError("a target is named twice; name each once")

    def attempt(target: str) -> Result | TargetError:
        try:
            return job(target)
        except TargetError as error:
            return error

    if len(targets) == 1:  # in this thread, which Ctrl-C reaches
        return {targets[0]: attempt(targets[0])}
    with ThreadPool(len(targets)) as pool:  # which Ctrl-C leaves without waiting for the jobs
        return dict(zip(targets, pool.imap(attempt, targets), strict=True))


def result_file(path: Path | None, target: str, targets: Sequence[str]) -> Path | None:
    """Among several targets each has its own: r.json becomes r.dev-ttyACM0.json."""
    if path is None or len(targets) == 1:
        return path
    return path.with_name(f"{path.stem}.{_tag(target)}{path.suffix}")


def _tag(target: str) -> str:
    return re.sub(r"\W+", "-", target).strip("-")
