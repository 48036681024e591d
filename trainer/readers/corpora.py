"""GRABMyo, CapgMyo, Pinch, SIAT-LLMD and MyPredict, as their authors publish them."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

from liteemg.common.errors import InputError

from ..recording import REST, UNLABELLED, canonical
from .arrays import split_columns
from .biosignals import read_wfdb
from .sheet import Column, Sheet, fields_of, matching
from .table import read_table
from .text import Text

GRABMYO_NAME = (
    r"session(?P<session>\d+)_participant(?P<subject>\d+)"
    r"_gesture(?P<label>\d+)_trial(?P<repetition>\d+)\.(hea|dat)"
)
CAPGMYO_NAME = r"(?P<subject>\d{3})-(?P<label>\d{3})-(?P<repetition>\d{3})\.mat"
PINCH_NAME = r"subject(?P<subject>\d+)_session(?P<session>\d+)_emg\.npy"
SIAT_NAME = r"Sub(?P<subject>\d+)_(?P<movement>[A-Z]+)_Data\.csv"
MYPREDICT_NAME = r"MP(?P<subject>\d+)\.hdf5"
GRABMYO_REST = "17"
SIAT_STATUSES = ("a", "r", "nan", *"0123456789")
MYPREDICT_ACTIVITIES = (
    *("sit", "stand", "walk", "stairs up", "stairs down", "ramp up", "ramp down"),
    *("uneven ground", "small steps", "lie"),
)


def read_grabmyo(path: Path) -> Iterator[Sheet]:
    (sheet,) = read_wfdb(path)
    sheet.facts |= fields_of(path, GRABMYO_NAME)
    if sheet.facts["label"] == GRABMYO_REST:
        sheet.facts["label"] = REST
    sheet.signals = matching(r"[FW]\d+", list(sheet.columns))
    yield sheet


def read_capgmyo(path: Path) -> Iterator[Sheet]:
    name = fields_of(path, CAPGMYO_NAME)
    sheet = Sheet(split_columns("emg", loadmat(path)["data"]), facts={"rate": 1000, **name})
    if path.absolute().parent.name.startswith("dbb"):  # a person's two sessions have an id each
        person, session = divmod(int(name["subject"]) - 1, 2)
        sheet.facts |= {"subject": person + 1, "session": session + 1}
    if int(name["label"]) >= 100:
        sheet.facts["label"] = UNLABELLED
        sheet.notes.append("a maximum-force recording is left unlabelled")
    yield sheet


def read_pinch(path: Path) -> Iterator[Sheet]:
    facts: dict[str, object] = {"rate": 200, **fields_of(path, PINCH_NAME)}
    labels = np.load(pinch_labels(path)).astype(str)
    columns = split_columns("emg", np.load(path))
    yield Sheet({**columns, "label": np.where(labels == "none", REST, labels).ravel()}, facts=facts)


def pinch_labels(path: Path) -> Path:
    return path.with_name(path.name.replace("_emg", "_ann"))


def read_siat(path: Path) -> Iterator[Sheet]:
    """The label is the movement, or rest. The repetition is the cycle."""
    name = fields_of(path, SIAT_NAME)
    sheet = read_table(Text.read(path))
    label, repetition = _siat_marks(siat_labels(path), name["movement"])
    sheet.signals = matching("sEMG.*", list(sheet.columns))
    sheet.columns |= {"label": label, "repetition": repetition}
    sheet.cut_to_shortest()
    sheet.facts = {"rate": 1920, "subject": name["subject"]}
    yield sheet


def siat_labels(path: Path) -> Path:
    return path.absolute().parent.parent / "Labels" / re.sub("(?i)_Data", "_Label", path.name)


def _siat_marks(path: Path, movement: str) -> tuple[Column, Column]:
    """Status is A, R or a gait phase. Rows may be blank but for their time, at the edges."""
    try:
        marks = read_table(Text.read(path))
        names = marks.find(("Status", "Group"))
        status, cycle = (_spelled(marks.columns[name]) for name in names)
        marks.require(np.isin(status, SIAT_STATUSES), names[0], "A, R or a phase. Correct it")
        marks.require(np.char.isdigit(cycle) | (cycle == "nan"), names[1], "a cycle. Correct it")
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    label = np.select([status == "r", status == "nan"], [REST, UNLABELLED], movement)
    return label, np.where(np.isin(cycle, ["0", "nan"]), "", cycle)


def _spelled(column: Column) -> Column:
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return np.array(list(map(canonical, values)))[codes]


def read_mypredict(path: Path) -> Iterator[Sheet]:
    """Each trial of each day is a recording. Labels such as 8.3 join their activity, 8."""
    import h5py

    subject = fields_of(path, MYPREDICT_NAME)["subject"]
    activities = np.array([*MYPREDICT_ACTIVITIES, UNLABELLED], object)
    with h5py.File(path) as file:
        for day in matching(r"Day_\d+", list(file)):
            for title, trial in file[day].items():
                names = matching("EMG_.*", list(trial))
                sheet = Sheet({n: trial[n][:].ravel() for n in names if _is_vector(trial[n].shape)})
                if grids := set(names) - set(sheet.columns):
                    sheet.notes.append(f"not read: the grid {', '.join(sorted(grids))}")
                if "Label" in trial and title.startswith("Trial"):
                    codes = np.nan_to_num(trial["Label"][:].ravel(), nan=-1).round(1)
                    sheet.columns["label"] = activities[np.where(codes < 0, -1, codes).astype(int)]
                repetition = re.sub(r"^Trial_", "", title)
                sheet.facts = {"rate": 1000, "subject": subject, "repetition": repetition}
                sheet.facts["session"] = day.removeprefix("Day_")
                yield sheet


def _is_vector(shape: tuple[int, ...]) -> bool:
    return max(shape) == int(np.prod(shape))
