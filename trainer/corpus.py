"""A corpus: data sets described by a TOML file."""

import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat

from liteemg.common.documents import require_format, validated
from liteemg.common.errors import InputError

from .file_pattern import FilePattern
from .readers import Layout, find_layout, read_recordings
from .readers.sheet import Choices, Names, listed
from .recording import REST, UNLABELLED, Recording, canonical, expand, natural, number_repetitions

FORMAT = 1
SMALLEST_RING = 6  # fewer electrodes are taken to sit on chosen muscles, not in a band

Id = Annotated[str, AfterValidator(canonical)]
Ids = Annotated[Names, AfterValidator(lambda items: tuple(map(canonical, expand(items))))]
Group = Literal["repetition", "session", "subject"]


class Split(BaseModel):
    """Whole repetitions, sessions or subjects go to one side. By default the last quarter tests."""

    model_config = Choices.model_config

    by: Group = "repetition"
    train: Ids = ()
    test: Ids = ()


class Dataset(Choices):
    """Files that share a rate, electrodes and classes."""

    name: str
    folder: Path
    files: str
    exclude: Names = ()
    subjects: Ids = ()
    classes: dict[Id, Id] = Field(default_factory=dict)
    ignore: Ids = ()
    rest: Id = REST
    continuous: bool = True
    envelope: bool | None = None
    high_pass: float = Field(default=20.0, ge=0)
    ring: int | None = Field(default=None, ge=0)
    positions: tuple[tuple[FiniteFloat, FiniteFloat], ...] = ()  # degrees and centimetres
    split: Split = Split()

    def paths(self) -> dict[Path, dict[str, str]]:
        """The matching files, each with the fields that its name gives."""
        pattern = FilePattern(self.files)
        paths = {}
        for name in pattern.names(self.folder):
            if not any(map(Path(name).match, filter(None, self.exclude))):
                fields = pattern.fields(name)
                if fields is not None and (
                    "subject" not in fields or self._wants(fields["subject"])
                ):
                    paths[self.folder / name] = fields
        if not paths:
            raise InputError(f"{self.name}: no file matches {self.folder / self.files}.")
        named = {fields["subject"] for fields in paths.values() if "subject" in fields}
        if named and (absent := [subject for subject in self.subjects if subject not in named]):
            raise InputError(f"{self.name}: no file is of subject {absent[0]}. Correct `subjects`.")
        return paths

    def recordings(self) -> Iterator[tuple[Path, Recording]]:
        """Read one file at a time, with class names and repetitions filled in."""
        found = False
        for path, fields in self.paths().items():
            for recording in read_recordings(path, self):
                subject = fields.get("subject", recording.subject)
                if not self._wants(subject):
                    continue
                found = True
                # Labels inside a file know better than its name, which has only one.
                named = fields.get("label", UNLABELLED)
                labelled = any(trial.label != UNLABELLED for trial in recording.trials)
                trials = [
                    replace(
                        trial,
                        label=self._class_of(trial.label if labelled else named, path),
                        repetition=fields.get("repetition", trial.repetition),
                    )
                    for trial in recording.trials
                ]
                session = fields.get("session", recording.session)
                numbered = number_repetitions(trials, self.rest)
                yield path, replace(recording, subject=subject, session=session, trials=numbered)
        if not found:
            raise InputError(f"{self.name}: no file holds a recording of the listed `subjects`.")

    def first(self) -> Recording:
        return next(self.recordings())[1]

    def _class_of(self, label: str, path: Path) -> str:
        if label == UNLABELLED or label in self.ignore:
            return UNLABELLED
        if self.classes and label not in self.classes and label not in self.classes.values():
            raise InputError(f"{path} has the label {label!r}. Add it to `classes` or `ignore`.")
        return self.classes.get(label, label)

    def is_envelope(self) -> bool:
        return self._layout.envelope if self.envelope is None else self.envelope

    def ring_size(self, channels: int) -> int:
        """How many of the first channels lie in a band around the limb, which may turn."""
        if self.ring is not None:
            if self.ring > channels:
                raise InputError(f"{self.name}: `ring` is more than its {channels} channels.")
            return self.ring
        known = self._layout.ring
        if known is not None:
            return 0 if self.channels else min(known, channels)
        return channels if channels >= SMALLEST_RING else 0

    @cached_property
    def _layout(self) -> Layout:
        return find_layout(next(iter(self.paths())), self.layout)

    def _wants(self, subject: str) -> bool:
        return not self.subjects or subject in self.subjects


class _CorpusFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = FORMAT
    datasets: dict[str, dict[str, Any]] = Field(min_length=1)


def load_corpus(path: Path | str) -> list[Dataset]:
    """Read a corpus file. Its paths are relative to it."""
    path = Path(path)
    if not path.is_file():
        raise InputError(
            f"{path} is not a corpus file. Describe the recordings in TOML: see docs/data.md."
        )
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not a corpus in TOML ({error}). See docs/data.md.") from None
    require_format(content, FORMAT, path)
    folder = path.absolute().parent
    return [
        validated(Dataset, {**table, "name": name, "folder": folder}, f"{path}, data set {name}")
        for name, table in validated(_CorpusFile, content, str(path)).datasets.items()
    ]


def load_datasets(source: Path, choices: Choices, **settings: Any) -> list[Dataset]:
    """Those of a corpus file; or else a file or a pattern, as one data set with these settings."""
    if source.suffix.lower() != ".toml":
        name = str(source)
        return [Dataset(name=name, folder=Path.cwd(), files=name, **dict(choices), **settings)]
    if choices != Choices():
        raise InputError(f"A corpus says how its files are read. Put those options in {source}.")
    return load_corpus(source)


def choose_subjects(present: Iterable[str], wanted: str = "") -> list[str]:
    """Those listed as in "1-3, 7", or else everyone."""
    everyone = sorted(set(present), key=natural)
    ids = [wanted] if canonical(wanted) in everyone else expand([wanted])  # an id may be "1-3"
    chosen = list(map(canonical, ids)) if wanted else everyone
    if unknown := [subject for subject in chosen if subject not in everyone]:
        raise InputError(f"There is no subject {unknown[0]}. Choose among: {listed(everyone)}.")
    return chosen


def choose_subject(present: Iterable[str], wanted: str = "") -> str:
    if len(chosen := choose_subjects(present, wanted)) > 1:
        raise InputError(f"Choose one person with --subject, among: {listed(chosen)}.")
    return chosen[0]
