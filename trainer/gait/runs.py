"""From a file of cycles to a run's folder: train, adapt, study, and score a target's outputs."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from liteemg.common.errors import InputError
from liteemg.common.files import replacing

from .. import run as files
from ..corpus import choose_subject, choose_subjects
from ..export import export_onnx
from ..readers.sheet import listed
from ..recording import Floats
from ..storage import FORMAT
from ..training import CALIBRATION_WINDOWS, Progress
from .cycles import Cycles, load_cycles
from .estimator import ADAPTATION_STEPS, Estimator, Recipe, fit_estimator, load_estimator
from .scores import baselines, draw_envelopes, score

METADATA_KEY = "liteemg.imu"
TEST_CYCLES, ENVELOPES = "test_cycles.npz", "envelopes.png"
SHARES = (0.005, 0.01, 0.02, 0.05, 0.1)  # of a subject's cycles, to adapt on
MOST_TEST_CYCLES = 5000  # in the files for a target


def train(
    source: Path,
    folder: Path,
    recipe: Recipe,
    held_out: str = "",
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
) -> dict[str, Any]:
    """Test on `held_out`, or else the last quarter of the subjects, or of one person's cycles."""
    cycles = load_cycles(source)
    everyone = choose_subjects(cycles.subjects.tolist())
    if len(everyone) > 1 or held_out:
        last_quarter = everyone[-max(len(everyone) // 4, 1) :]
        chosen = choose_subjects(everyone, held_out) if held_out else last_quarter
        testing, note = np.isin(cycles.subjects, chosen), f"tested on {listed(chosen)}"
    else:
        testing = np.arange(len(cycles)) >= len(cycles) * 3 // 4
        note = "there is one subject or no ids, so the last quarter of the cycles tests"
    pool, test = cycles[~testing], cycles[testing]
    with _claiming(folder, source, recipe.model_dump() | {"test": held_out}, overwrite) as place:
        estimator, losses = fit_estimator(pool, recipe, progress)
        estimator.require_unseen(test)
        progress("exporting", 0, 0)
        estimates = {recipe.model: estimator.estimate(test), **baselines(pool, test)}
        notes = [note, f"kept epoch {np.argmin(losses) + 1} of {len(losses)}"]
        return _write(
            estimator, pool, test, estimates, place, {"notes": notes, "validation_loss": losses}
        )


def adapt(
    start: Path,
    source: Path,
    folder: Path,
    count: int = 10,
    subject: str = "",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Adapt the run in `start` on `count` random cycles of one person, and test on the others."""
    base, cycles = load_estimator(start), load_cycles(source)
    if start.resolve() == folder.resolve():
        raise InputError(f"{folder} holds the run to start from. Choose another output folder.")
    chosen = choose_subject(cycles.subjects.tolist(), subject)
    calibration, test = _calibration(cycles[cycles.subjects == chosen], count, seed=0)
    base.require_unseen(test)
    unadapted = base.estimate(test)
    weights = hashlib.sha256((start / files.ESTIMATOR).read_bytes()).hexdigest()
    job = {"start": weights, "count": count, "subject": [chosen]}
    with _claiming(folder, source, job, overwrite) as place:
        estimator = base.adapted(calibration)
        estimates = {"adapted": estimator.estimate(test), "unadapted": unadapted}
        notes = [f"{ADAPTATION_STEPS} steps on {count} cycles"]
        return _write(estimator, calibration, test, estimates, place, {"notes": notes})


def study(
    source: Path,
    folder: Path,
    recipe: Recipe,
    held_out: str = "",
    shares: Sequence[float] = SHARES,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
) -> dict[str, Any]:
    """Leave out each subject of `held_out`, or of everyone, whose fold `folder` does not hold."""
    cycles = load_cycles(source)
    everyone = choose_subjects(cycles.subjects.tolist())
    subjects = choose_subjects(everyone, held_out)
    if len(everyone) < 2:
        raise InputError(
            f"{source} has one subject or no ids. Give a `subject` column, or use `imu train`."
        )
    job = recipe.model_dump() | {"shares": sorted(shares)}
    with _claiming(folder, source, job, overwrite) as place:
        path = place / files.METRICS
        metrics: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {"folds": {}}
        for subject in [s for s in subjects if s not in metrics["folds"]]:
            own = cycles.subjects == subject
            total = int(own.sum())
            # One test set for every share, so that they can be compared.
            calibration, test = _calibration(cycles[own], _count(max(shares), total), recipe.seed)
            base, losses = fit_estimator(cycles[~own], recipe, progress)
            base.require_unseen(test)
            estimates = baselines(cycles[~own], test) | {"unadapted": base.estimate(test)}
            for share in sorted(shares):
                progress(f"adapting to subject {subject}", 0, 0)
                adapted = base.adapted(calibration[: _count(share, total)])
                estimates[f"adapted on {100 * share:g}%"] = adapted.estimate(test)
            drawn = {name: estimates[name] for name in ("unadapted", list(estimates)[-1])}
            draw_envelopes(test, drawn, place / f"envelopes-{everyone.index(subject) + 1}.png")
            scores = {name: score(test, estimate) for name, estimate in estimates.items()}
            folds = metrics["folds"] | {subject: {"epochs": len(losses), "scores": scores}}
            metrics = {"format": FORMAT, **_over_subjects(folds), "folds": folds}
            files.write_json(path, metrics)
    return metrics


def score_outputs(folder: Path, outputs: Path) -> dict[str, Any]:
    """Score what `hil verify --inputs test.npz --save-outputs` wrote, beside the float model."""
    estimator, test = load_estimator(folder), load_cycles(folder / TEST_CYCLES)
    try:
        rows = np.load(outputs)
        test = test[: len(rows)]
        target = rows.reshape(test.emg.shape)
    except AttributeError, EOFError, ValueError:
        raise InputError(
            f"{outputs} is not from {folder / files.TEST}. Save it with `hil verify`."
        ) from None
    scores = {"target": score(test, target), "float": score(test, estimator.estimate(test))}
    return {"notes": [f"{len(test)} test cycles"], "scores": scores}


def _count(share: float, cycles: int) -> int:
    return max(round(share * cycles), 1)


def _calibration(own: Cycles, count: int, seed: int) -> tuple[Cycles, Cycles]:
    if not 0 < count < len(own):
        raise InputError(
            f"{count} of {len(own)} cycles leave none to test on. Record more, or use fewer."
        )
    order = np.random.default_rng(seed).permutation(len(own))
    return own[order[:count]], own[order[count:]]


def _claiming(
    folder: Path, source: Path, job: dict[str, Any], overwrite: bool
) -> AbstractContextManager[Path]:
    if source.resolve().parent == folder.resolve() and source.name in (TEST_CYCLES, *files.RESULTS):
        raise InputError(f"The run would write over {source}. Choose another output folder.")
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return files.claiming(folder, job | {"data": digest}, overwrite)


def _over_subjects(folds: dict[str, Any]) -> dict[str, Any]:
    """The mean of every score over the subjects that have it, and its deviation."""

    def merged(trees: list[Any], statistic: Callable[[list[float]], Any]) -> Any:
        if not isinstance(trees[0], dict):
            return float(statistic(trees))
        keys = dict.fromkeys(key for tree in trees for key in tree)
        return {key: merged([t[key] for t in trees if key in t], statistic) for key in keys}

    trees = [fold["scores"] for fold in folds.values()]
    notes = [f"means and deviations over {len(folds)} held-out subjects"]
    return {"notes": notes, "scores": merged(trees, np.mean), "deviations": merged(trees, np.std)}


def _write(
    estimator: Estimator,
    training: Cycles,
    test: Cycles,
    estimates: dict[str, Floats],
    folder: Path,
    facts: dict[str, Any],
) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    calibration = estimator.normalise(
        training[rng.permutation(len(training))[:CALIBRATION_WINDOWS]]
    )
    shuffled = test[rng.permutation(len(test))[:MOST_TEST_CYCLES]]
    estimator.save(folder)
    shuffled.save(folder / TEST_CYCLES)
    for name, x in (files.CALIBRATION, calibration), (files.TEST, estimator.normalise(shuffled)):
        with replacing(folder / name) as scratch:
            np.savez(scratch, x=x)
    metadata = {METADATA_KEY: estimator.description.model_dump_json()}
    error = export_onnx(
        estimator.model, calibration[:4], folder / files.ONNX, metadata, "envelopes"
    )
    draw_envelopes(test, dict(list(estimates.items())[:1]), folder / ENVELOPES)
    metrics = {
        "format": FORMAT,
        "parameters": sum(parameter.numel() for parameter in estimator.model.parameters()),
        "cycles": {"training": len(training), "test": len(test)},
        "onnx_error": error,
        "scores": {name: score(test, estimate) for name, estimate in estimates.items()},
        **facts,
    }
    files.write_json(folder / files.METRICS, metrics)
    return metrics
