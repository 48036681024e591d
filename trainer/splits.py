"""Divide trials between training and test, so that no sample serves both."""

import numpy as np
import pandas as pd

from liteemg.common.errors import InputError

from .corpus import Split
from .readers.sheet import listed
from .recording import UNLABELLED, natural


def split_trials(trials: pd.DataFrame, split: Split) -> tuple[pd.DataFrame, pd.DataFrame, Split]:
    """Return the training trials, the test trials, and the split with its defaults filled in."""
    groups = trials[split.by]
    present = sorted(set(groups), key=natural)
    if len(present) < 2:
        raise InputError(
            f"A split by {split.by} needs two {split.by}s, and the recordings have one. "
            f"Put {{{split.by}}} in `files`, or split by something else."
        )
    if absent := [group for group in split.train + split.test if group not in present]:
        raise InputError(f"There is no {split.by} {absent[0]}. Choose among {listed(present)}.")
    if both := [group for group in split.train if group in split.test]:
        raise InputError(f"The {split.by} {both[0]} is in both training and test. Choose one.")
    others = [group for group in present if group not in split.train]
    test = split.test or tuple(others if split.train else present[-max(len(present) // 4, 1) :])
    train = split.train or tuple(group for group in present if group not in test)
    if not train or not test:
        raise InputError(f"Training and test each need a {split.by}. Leave one for the other.")
    training, testing = (select(trials, groups.isin(side)) for side in (train, test))
    if shared := set(training.identity) & set(testing.identity) - {""}:
        raise InputError(
            f"{len(shared)} test trials have the very samples of training trials. "
            "Remove the copied files."
        )
    return training, testing, Split(by=split.by, train=train, test=test)


def select(trials: pd.DataFrame, chosen: pd.Series[bool]) -> pd.DataFrame:
    """Keep some trials. `earliest` and `latest` bound the kept samples adjoining each one."""
    kept = trials[chosen & (trials.stop > trials.start)]
    stretch = ((kept.piece != kept.piece.shift()) | (kept.start != kept.stop.shift())).cumsum()
    return kept.assign(
        earliest=kept.start.groupby(stretch).transform("min"),
        latest=kept.stop.groupby(stretch).transform("max"),
    )


def labelled(trials: pd.DataFrame, fraction: float = 1.0, seed: int = 0) -> pd.DataFrame:
    """Keep the labels of a fraction of each class's trials, spread over the subjects."""
    trials = trials[trials.label != UNLABELLED]
    shuffled = trials.sample(frac=1, random_state=seed)
    turn = shuffled.groupby(["label", "subject"]).cumcount()
    by_class = shuffled.iloc[np.argsort(turn.to_numpy(), kind="stable")].groupby("label")
    quota = (by_class.start.transform("size") * fraction).round().clip(lower=1)
    return trials[(by_class.cumcount() < quota).reindex(trials.index)]
