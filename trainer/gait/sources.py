"""Where gait cycles come from: the Camargo data set, a user's tables, or a generator."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from liteemg.common.errors import InputError

from ..readers import blaming
from ..readers.arrays import load_mat
from ..recording import canonical, natural
from .cycles import STEPS, Cycles, Track, Walk, cut_cycles, heel_strikes, unit_range
from .tables import Columns, read_walks

MUSCLES = (
    *("gastrocmed", "tibialisanterior", "soleus", "vastusmedialis", "vastuslateralis"),
    *("rectusfemoris", "bicepsfemoris", "semitendinosus", "gracilis", "gluteusmedius"),
)
INPUTS = tuple(
    f"{segment}_{sensor}_{axis}"
    for segment in ("foot", "shank", "thigh", "trunk")
    for sensor in ("Accel", "Gyro")
    for axis in "XYZ"
)
MODES = ("levelground", "ramp", "stair", "treadmill")


def read_cycles(source: Path, columns: Columns | None = None) -> tuple[Cycles, list[str]]:
    """Read the folder of the Camargo data set, or a table or a pattern of tables."""
    remarks: list[str] = []
    walks = (
        _camargo(source) if source.is_dir() else read_walks(source, columns or Columns(), remarks)
    )
    cycles, notes = cut_cycles(walks)
    _require_one_spelling(cycles)
    return cycles, [*notes, *dict.fromkeys(remarks)]


def _require_one_spelling(cycles: Cycles) -> None:
    """As "ab06" and "ab 6", one person could be both trained and tested on."""
    spellings: dict[str, str] = {}
    for subject in dict.fromkeys(cycles.subjects.tolist()):
        first = spellings.setdefault(re.sub(r"[\W_]", "", natural(subject)) or subject, subject)
        if first != subject:
            raise InputError(
                f"The subjects {first!r} and {subject!r} seem to be one. Rename either."
            )


def _camargo(folder: Path) -> Iterator[Walk]:
    """SUBJECT/DATE/MODE/SENSOR/TRIAL.mat, at any depth."""
    paths = sorted(folder.absolute().glob("**/imu/*.mat"), key=lambda path: natural(str(path)))
    paths = [path for path in paths if path.parts[-3] in MODES and not path.name.startswith(".")]
    if not paths:
        raise InputError(
            f"{folder} has no SUBJECT/DATE/MODE/imu/*.mat. Give the Camargo data set's folder, "
            "or a pattern of tables such as 'walks/{subject}.csv'."
        )
    for path in paths:
        emg, phase = (path.parents[1] / sensor / path.name for sensor in ("emg", "gcRight"))
        yield Walk(
            imu=_matlab_table(path, INPUTS),
            envelopes=_matlab_table(emg, MUSCLES).envelope(),
            strikes=heel_strikes(_matlab_table(phase, ("HeelStrike",))),
            subject=canonical(path.parents[3].name),
            mode=path.parts[-3],
        )


def _matlab_table(path: Path, names: tuple[str, ...]) -> Track:
    with blaming(path):
        (table,) = (v for v in load_mat(path).values() if isinstance(v, pd.DataFrame))
        return Track(table["Header"].to_numpy(float), table[list(names)].to_numpy(float), names)


def generate_cycles(subjects: int = 4, cycles: int = 200, seed: int = 0) -> Cycles:
    """Walkers for demonstrations and tests. They say nothing about real accuracy.

    The IMUs show each stride's timing and mode, but not the habits of the walker's muscles.
    """
    rng, shape = np.random.default_rng(seed), (subjects * cycles, 1, 1)
    walker, mode = np.repeat(np.arange(subjects), cycles), rng.integers(len(MODES), size=shape[0])

    def trait(columns: int, common: float, by_mode: float, by_walker: float) -> Any:
        parts = (common, 1, 0 * mode), (by_mode, len(MODES), mode), (by_walker, subjects, walker)
        return np.sum([rng.normal(0, size, (n, 1, columns))[index] for size, n, index in parts], 0)

    even = np.linspace(0, 2 * np.pi, STEPS, endpoint=False)[:, None]
    phase = even + rng.normal(0, 0.3, shape) * np.sin(even / 2)
    imu: Any = sum(np.sin(n * phase + trait(len(INPUTS), 3, 0.4, 0.2)) / n for n in (1, 2, 3))
    imu = imu + rng.normal(0, 0.1, imu.shape)
    bursts = (
        height * np.exp(5 * np.cos(phase - trait(len(MUSCLES), 3, 0.3, 0.35)))
        for height in (1, 0.5)
    )
    emg: Any = sum(burst * rng.lognormal(0, 0.3, (shape[0], 1, len(MUSCLES))) for burst in bursts)
    names = np.char.add("generated", (walker + 1).astype(str))
    return Cycles(
        imu.astype(np.float32),
        unit_range(emg),
        names,
        np.array(MODES)[mode],
        np.array(INPUTS),
        np.array(MUSCLES),
    )
