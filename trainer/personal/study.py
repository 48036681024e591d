"""Leave one subject out, and measure what each strategy gains from a few repetitions."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from liteemg.common.errors import InputError
from liteemg.common.files import replacing

from .. import run as files
from ..cache import load_signals
from ..corpus import Dataset, Split, choose_subjects, load_corpus
from ..recording import natural
from ..run import Run
from ..settings import Settings
from ..splits import labelled, select, split_trials
from ..storage import FORMAT
from ..training import Progress, choose_datasets, prepare
from .base import Recipe, describe, fit_base
from .strategies import Strategy, adapt_run, windows_for
from .voting import LDA, LOG_LDA, score_baselines, score_network

CURVES = "curves.png"
BUDGETS = (1, 2, 3, 5)  # in repetitions; one that the data cannot fill becomes all that it has


def study(
    corpus: Path | str,
    folder: Path | str,
    recipe: Recipe,
    dataset_name: str | None = None,
    held_out: str = "",
    budgets: Sequence[int] = BUDGETS,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
) -> dict[str, Any]:
    """Run the folds of `held_out` ("1-3, 7"), or of everyone, that `folder` does not hold yet."""
    (dataset,) = choose_datasets(load_corpus(corpus), Settings(dataset=dataset_name))
    trials = load_signals(dataset, recipe.architectures([dataset])[0].rate).trials
    subjects = choose_subjects(trials.subject, held_out)
    for subject in subjects:  # so that no fold fails after hours of others
        _divide(dataset, trials, subject)
    job = describe(recipe, [dataset], [trials]) | {"budgets": sorted(budgets)}
    with files.claiming(Path(folder), job, overwrite) as place:
        path = place / files.METRICS
        metrics: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {"rows": []}
        confusions = metrics.setdefault("confusions", [])
        for subject in subjects:
            if subject not in {row["subject"] for row in metrics["rows"]}:
                base = fit_without(subject, dataset, recipe, progress)
                progress(f"adapting to subject {subject}", 0, 0)
                rows = metrics["rows"]
                for row in score_fold(base, dataset, subject, budgets, recipe.seed):
                    _pool_confusion(confusions, row)
                    rows.append(row)
                metrics = {
                    "format": FORMAT,
                    "steps": recipe.steps,
                    "summary": summarise(rows),
                    "confusions": confusions,
                    "rows": rows,
                }
                files.write_json(path, metrics)
        _draw_curves(pd.DataFrame(metrics["summary"]), place / CURVES)
    return metrics


def fit_without(subject: str, dataset: Dataset, recipe: Recipe, progress: Progress) -> Run:
    """The last step's weights are kept, so there is no selection for a subject to leak into."""
    (architecture,) = recipe.architectures([dataset])
    data = prepare(dataset, architecture, Settings(by="subject", test=(subject,)))
    (base,) = fit_base(
        [architecture],
        [data],
        recipe,
        lambda text, *counts: progress(f"without subject {subject}, {text}", *counts),
    )
    return base


def score_fold(
    base: Run, dataset: Dataset, subject: str, budgets: Sequence[int], seed: int = 0
) -> Iterator[dict[str, Any]]:
    """Yield a row for each method and budget."""
    signals = load_signals(dataset, base.architecture.rate)
    pool, test = _divide(dataset, signals.trials, subject)
    takes = pool.session + "/" + pool.repetition
    order = sorted(set(takes), key=natural)

    unadapted = score_network(base, windows_for(base, signals, test))
    yield {"subject": subject, "method": "none", "budget": 0, "steps": 0, "changed": 0, **unadapted}
    for budget in sorted({min(budget, len(order)) for budget in budgets}):
        calibration = labelled(select(pool, takes.isin(order[:budget])))
        row = {"subject": subject, "budget": budget}
        for strategy in get_args(Strategy):
            adapted = adapt_run(base, signals, calibration, strategy, seed=seed)
            training, testing = (windows_for(adapted.run, signals, t) for t in (calibration, test))
            cost = {"steps": adapted.steps, "changed": adapted.changed}
            yield row | {"method": strategy} | cost | score_network(adapted.run, testing)
        for method, scores in score_baselines(adapted.run, training, testing).items():
            yield row | {"method": method, "steps": 0, "changed": 0} | scores


def _pool_confusion(pools: list[dict[str, Any]], row: dict[str, Any]) -> None:
    """Move a row's matrix into the sum for its method and budget. Folds may differ in classes."""
    key = {"method": row["method"], "budget": row["budget"]}
    pool = next((pool for pool in pools if key.items() <= pool.items()), None)
    if pool is None:
        pools.append(pool := {**key, "subjects": 0, "classes": [], "confusion": []})
    classes = list(dict.fromkeys([*pool["classes"], *row["classes"]]))
    total = np.zeros((len(classes), len(classes)), int)
    for part in pool, row:
        places = np.array([classes.index(name) for name in part.pop("classes")], int)
        total[np.ix_(places, places)] += np.array(part.pop("confusion"), int)
    pool |= {"subjects": pool["subjects"] + 1, "classes": classes, "confusion": total.tolist()}


def _divide(
    dataset: Dataset, trials: pd.DataFrame, subject: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The data set's own split says which of a subject's trials may calibrate, and which test."""
    split = Split() if dataset.split.by == "subject" else dataset.split
    try:
        pool, test, _ = split_trials(trials[trials.subject == subject], split)
    except InputError as error:
        raise InputError(f"Subject {subject}: {error}") from None
    return pool, labelled(test)


def summarise(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Means over subjects, and Wilcoxon's signed-rank test of macro-F1 against the log LDA."""
    table = pd.DataFrame(rows)
    rival = table[table.method == LOG_LDA].set_index(["subject", "budget"]).macro_f1
    table = table.assign(
        lead=table.macro_f1 - table.join(rival.rename("rival"), on=["subject", "budget"]).rival
    )
    groups = table.groupby(["method", "budget"], sort=False)
    summary = groups.agg(
        subjects=("subject", "size"),
        macro_f1=("macro_f1", "mean"),
        deviation=("macro_f1", "std"),
        accuracy=("accuracy", "mean"),
        wins=("lead", lambda lead: (lead > 0).sum() if lead.any() else None),
        losses=("lead", lambda lead: (lead < 0).sum() if lead.any() else None),
        p=("lead", lambda lead: wilcoxon(lead).pvalue if lead.any() else None),
        steps=("steps", "max"),
        changed=("changed", "max"),
    )
    records: list[dict[str, Any]] = json.loads(summary.reset_index().to_json(orient="records"))
    return records


def _draw_curves(summary: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for method, curve in summary.groupby("method", sort=False):
        style = "o--" if method in (LDA, LOG_LDA) else "o-"
        spread = curve.deviation.astype(float).fillna(0)
        axes.errorbar(curve.budget, curve.macro_f1, spread, fmt=style, capsize=3, label=method)
    axes.set(xlabel="calibration repetitions", ylabel="macro-F1, mean and deviation over subjects")
    axes.set_xticks(summary.budget.unique())
    axes.legend()
    with replacing(path) as scratch:
        figure.savefig(scratch)
