"""Files to recordings. Each reader returns named columns, and `sheet` makes sense of them."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from liteemg.common.errors import InputError

from ..recording import Recording
from . import arrays, biosignals, corpora, devices, ninapro
from .sheet import Choices, Sheet

__all__ = [
    "LAYOUTS",
    "Choices",
    "Layout",
    "blaming",
    "files_behind",
    "find_layout",
    "read_recordings",
]

type Reader = Callable[[Path], Iterable[Sheet]]


@dataclass(frozen=True)
class Layout:
    """A kind of file, and what is known of the electrodes behind it."""

    read: Reader
    file_name: str | None = None  # the names that are taken for this layout unless one is given
    ring: int | None = None
    envelope: bool = False


LAYOUTS = {
    "ninapro-db1": Layout(partial(ninapro.read, 1), r"S\d+_A1_E\d\.mat", ring=8, envelope=True),
    **{f"ninapro-db{n}": Layout(partial(ninapro.read, n), ring=8) for n in range(2, 9)},
    "grabmyo": Layout(corpora.read_grabmyo, corpora.GRABMYO_NAME, ring=8),
    "capgmyo": Layout(corpora.read_capgmyo, corpora.CAPGMYO_NAME, ring=0),
    "pinch": Layout(corpora.read_pinch, corpora.PINCH_NAME),
    "siat-llmd": Layout(corpora.read_siat, corpora.SIAT_NAME, ring=0),
    "mypredict": Layout(corpora.read_mypredict, corpora.MYPREDICT_NAME, ring=0),
    "table": Layout(devices.read, r".*\.(csv|tsv|txt)(\.gz)?"),
    "numpy": Layout(arrays.read_numpy, r".*\.np[yz]"),
    "mat": Layout(arrays.read_mat, r".*\.mat"),
    "edf": Layout(biosignals.read_edf, r".*\.[eb]df"),
    "wfdb": Layout(biosignals.read_wfdb, r".*\.(hea|dat)"),
}
BESIDE: dict[str, Callable[[Path], Path]] = {
    ".hea": lambda path: path.with_suffix(".dat"),
    ".dat": lambda path: path.with_suffix(".hea"),
    ".npy": corpora.pinch_labels,
    ".csv": corpora.siat_labels,
}


def find_layout(path: Path, name: str | None = None) -> Layout:
    """Return the named layout, or else the one that the file's name implies."""
    if name in LAYOUTS:
        return LAYOUTS[name]
    if name is None:
        if re.fullmatch(ninapro.NAME_AFTER_DB1, path.name, re.IGNORECASE):
            raise InputError(
                f"{path} is named like a NinaPro file, which does not say its database. "
                "Give the layout, ninapro-db2 to ninapro-db8."
            )
        for layout in LAYOUTS.values():
            if layout.file_name and re.fullmatch(layout.file_name, path.name, re.IGNORECASE):
                return layout
    cause = f"There is no layout {name!r}" if name else f"{path} is of no known kind"
    raise InputError(f"{cause}. Give one of these layouts: {', '.join(LAYOUTS)}.")


def read_recordings(path: Path | str, choices: Choices | None = None) -> Iterator[Recording]:
    """Yield the recordings in a file: one, except in MyPredict."""
    path, choices = Path(path), choices or Choices()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a quoted pattern, such as '{path}/*.csv'.")
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of a recording.")
    layout = find_layout(path, choices.layout)
    with blaming(path):
        for sheet in layout.read(path):
            yield sheet.to_recording(choices)


def files_behind(path: Path) -> list[Path]:
    """A recording's file, and those that a reader may open beside it."""
    beside = BESIDE.get(path.suffix.lower())
    return [path, other] if beside and (other := beside(path)).exists() else [path]


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into one line that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ModuleNotFoundError:
        raise  # the file is not to blame
    except FileNotFoundError as error:
        raise InputError(f"{path} needs {error.filename}, which is missing.") from None
    except Exception as error:  # each library has errors of its own for a damaged file
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"{path} is damaged or not of this layout ({cause}). Export it again."
        ) from error
