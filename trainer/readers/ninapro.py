"""NinaPro DB1 to DB8, with gestures numbered across exercises."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from ..recording import REST, Integers
from .arrays import split_columns
from .sheet import Sheet, fields_of

NAME_AFTER_DB1 = r"S\d+_(E\d_A\d|D\d_T\d)\.mat"
NAME = r"S(?P<subject>\d+)_(A1_)?(E(?P<exercise>\d)(_A(?P<session>\d))?|(?P<day>D\d_T\d))\.mat"
RATES = {1: 100, 5: 200}  # the others are 2 kHz
GESTURES = {1: (12, 17, 23), 4: (12, 17, 23), 5: (12, 17, 23), 7: (17, 23)}  # by exercise
DB2_GESTURES = (17, 23, 9)
OLD_FORCE_CODES = (0, 1, 2, 4, 6, 8, 9, 16, 32, 40)
VARIABLES = ("emg", "stimulus", "restimulus", "repetition", "rerepetition")


def read(database: int, path: Path) -> Iterator[Sheet]:
    name = fields_of(path, NAME)
    file = loadmat(path, variable_names=VARIABLES)
    corrected = "re" if "restimulus" in file and "rerepetition" in file else ""
    stimulus, repetition = (
        file[corrected + variable].ravel().astype(int) for variable in ("stimulus", "repetition")
    )
    gesture = _across_exercises(stimulus, database, int(name["exercise"] or 1))

    sheet = Sheet(split_columns("emg", file["emg"]))
    sheet.signals = [c for c in sheet.columns if database != 6 or c not in ("emg 9", "emg 10")]
    sheet.columns |= {"label": gesture, "repetition": repetition}
    sheet.cut_to_shortest()
    gesture, repetition = sheet.columns["label"], sheet.columns["repetition"]
    names = np.array([REST, *map(str, range(1, 256))], object)
    sheet.columns["label"] = names[gesture]
    # An empty repetition makes a pause join the gesture after it.
    sheet.columns["repetition"] = np.where((gesture > 0) & (repetition > 0), names[repetition], "")
    session = name["day"] or name["session"] or 1
    sheet.facts = {
        "rate": RATES.get(database, 2000),
        "subject": name["subject"],
        "session": session,
    }
    yield sheet


def _across_exercises(gesture: Integers, database: int, exercise: int) -> Integers:
    """Releases differ in whether each exercise counts from 1, so look before adding."""
    counts = GESTURES.get(database, DB2_GESTURES)
    earlier, moving = sum(counts[: exercise - 1]), gesture > 0
    if not earlier or not moving.any() or gesture[moving].min() > earlier:
        return gesture
    if counts is DB2_GESTURES and exercise == 3 and gesture.max() > counts[2]:
        gesture = np.searchsorted(OLD_FORCE_CODES, gesture)
    return gesture + earlier * moving
