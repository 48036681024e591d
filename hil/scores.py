"""Float against INT8 on labelled data, for a classifier or for a regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from liteemg.codegen.encoding import Array

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """INT8 less float, on the same samples, with its confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ClassScores:
    accuracy: float
    macro_f1: float  # over the classes that are labelled or predicted
    recall: Array  # NaN for a class with no samples
    confusion: Array  # true class x predicted class


@dataclass(frozen=True)
class Classification:
    classes: Array  # those that are labelled or predicted, which the other arrays run over
    names: list[str]
    support: Array
    float: ClassScores
    int8: ClassScores
    difference: Difference  # in accuracy


@dataclass(frozen=True)
class Errors:
    mae: float
    rmse: float
    largest: float
    r2: float  # against the mean of each element


@dataclass(frozen=True)
class Regression:
    float: Errors
    int8: Errors
    difference: Difference  # in mean absolute error


def classify(truth: Array, in_float: Array, in_int8: Array, names: Sequence[str]) -> Classification:
    """Score two sets of decisions. `names` may lack any class, which then goes by its number."""
    classes, numbered = np.unique(
        [truth.ravel(), in_float.ravel(), in_int8.ravel()], return_inverse=True
    )
    true, *predicted = numbered.reshape(3, -1)
    support = np.bincount(true, minlength=len(classes))

    def scores(guesses: Array) -> ClassScores:
        confusion = np.zeros((len(classes), len(classes)), int)
        np.add.at(confusion, (true, guesses), 1)
        hits, involved = confusion.diagonal(), support + confusion.sum(axis=0)
        f1 = 2 * hits[involved > 0] / involved[involved > 0]
        recall = np.divide(hits, support, out=np.full(len(hits), np.nan), where=support > 0)
        return ClassScores(float(hits.sum() / len(true)), float(f1.mean()), recall, confusion)

    return Classification(
        classes,
        [names[number] if 0 <= number < len(names) else str(number) for number in classes],
        support,
        scores(predicted[0]),
        scores(predicted[1]),
        accuracy_difference(predicted[0] == true, predicted[1] == true),
    )


def accuracy_difference(right_in_float: Array, right_in_int8: Array) -> Difference:
    """Agresti and Min's interval for paired proportions, which holds with few flips or none."""
    gained = np.count_nonzero(right_in_int8 & ~right_in_float)
    lost = np.count_nonzero(right_in_float & ~right_in_int8)
    count = right_in_float.size + 2  # half a pair is added to each of the four kinds
    centre = (gained - lost) / count
    spread = np.sqrt(gained + lost + 1 - (gained - lost) ** 2 / count) / count
    margin = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * spread
    low, high = np.clip([centre - margin, centre + margin], -1, 1).tolist()
    return Difference(float((gained - lost) / right_in_float.size), low, high)


def errors(truth: Array, values: Array) -> Errors:
    sizes = np.abs(values.astype(np.float64) - truth)
    square, variance = np.mean(sizes**2), truth.var(axis=0, dtype=np.float64).mean()
    r2 = float(1 - square / variance) if variance else float("nan")
    return Errors(float(sizes.mean()), float(np.sqrt(square)), float(sizes.max()), r2)


def regress(targets: Array, in_float: Array, in_int8: Array) -> Regression:
    """The interval is Student's, on each sample's change in absolute error."""
    from scipy.special import stdtrit  # slow to import

    count = len(targets)
    changes = (
        (np.abs(in_int8 - targets) - np.abs(in_float - targets)).reshape(count, -1).mean(axis=1)
    )
    mean, margin = float(changes.mean()), float("nan")
    if count > 1:
        quantile = stdtrit(count - 1, (1 + CONFIDENCE) / 2)
        margin = float(quantile * changes.std(ddof=1) / np.sqrt(count))
    difference = Difference(mean, mean - margin, mean + margin)
    return Regression(errors(targets, in_float), errors(targets, in_int8), difference)
