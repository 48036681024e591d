"""What the application must know beyond its models: from their metadata, and from a TOML file."""

import json
import tomllib
from math import ceil
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from liteemg.common.conditioning import (
    METADATA_FORMAT,
    METADATA_KEY,
    Conditioning,
    Filter,
    Frozen,
    Metadata,
)
from liteemg.common.documents import require_format, validated
from liteemg.common.errors import InputError

from .model_file import ModelFile
from .scenarios import LEAST_SIMILARITY

FORMAT = 1
MOST_CHANNELS, MOST_CLASSES = 32, 256
DEFAULT_HOP_SECONDS = 0.5
CHECK_SECONDS = 0.2  # for which an electrode must be flat, or clip, to be flagged
CLIPPED_SHARE = 0.05
DEAD_SHARE = 0.03  # of a channel's deviation in training

_Positive = Annotated[FiniteFloat, Field(gt=0)]
_Rate = Annotated[FiniteFloat, Field(ge=10, le=50_000)]
_Count = Annotated[int, Field(ge=-32768, le=32767)]


class Behaviour(Frozen):
    """The settings that no model's metadata holds."""

    gain: _Positive = 1.0  # the training data's unit in one count
    limits: tuple[_Count, _Count] = (-32768, 32767)  # the counts at which the sensor clips
    dead_span: Annotated[int, Field(ge=-1, le=65535)] | None = None
    tolerated_faults: Annotated[int, Field(ge=0, le=MOST_CHANNELS)] = 0
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    min_similarity: Annotated[float, Field(ge=-1, le=1)] = LEAST_SIMILARITY
    block_seconds: Annotated[_Positive, Field(le=1)] = 0.01  # between the sensor's deliveries
    backlog_seconds: Annotated[_Positive, Field(le=60)] = 2.0  # that the ring holds unread


class _ModelTable(Frozen):
    rate: _Rate | None = None
    high_pass: Annotated[FiniteFloat, Field(ge=0)] | None = None
    channels: tuple[PositiveInt, ...] | None = None
    mean: FiniteFloat | tuple[FiniteFloat, ...] | None = None
    deviation: _Positive | tuple[_Positive, ...] | None = None
    classes: tuple[str, ...] | None = None
    rest: str | None = None


class _File(Behaviour):
    format: int = FORMAT
    rate: _Rate | None = None
    channels: Annotated[PositiveInt, Field(le=1024)] | tuple[str, ...] | None = None
    hop_seconds: _Positive | None = None
    model: _ModelTable = _ModelTable()
    gate: _ModelTable = _ModelTable()


class Stage(Frozen):
    """A model, and how the sensor's frames become its input."""

    conditioning: Conditioning
    classes: tuple[str, ...]
    rest: NonNegativeInt | None
    gives_probabilities: bool
    embedding: NonNegativeInt = 0  # its width, if enrolled prototypes decide and not the model


class Application(Behaviour):
    model: Stage
    gate: Stage | None
    hop: int  # in the model's samples

    @property
    def rate(self) -> float:
        return self.model.conditioning.filter.source_rate

    @property
    def channels(self) -> tuple[str, ...]:
        return self.model.conditioning.source_channels

    @property
    def stages(self) -> list[Stage]:
        return [self.model, self.gate] if self.gate else [self.model]

    @property
    def window(self) -> int:
        return self.model.conditioning.window[1]

    @property
    def hop_seconds(self) -> float:
        return self.hop / self.model.conditioning.filter.rate

    @property
    def gate_output(self) -> int:
        """Which of the gate's outputs stands for a gesture."""
        return 0 if not self.gate or len(self.gate.classes) == 1 or self.gate.rest == 1 else 1

    def frames(self, seconds: float) -> int:
        return max(round(seconds * self.rate), 1)

    def frames_until(self, window: int) -> int:
        """How many of the sensor's frames it takes to complete a window."""
        design = self.model.conditioning.filter
        return (self.window + window * self.hop - 1) * design.down // design.up + 1

    @property
    def check_frames(self) -> int:
        return max(self.frames(CHECK_SECONDS), 8)

    @property
    def window_checks(self) -> int:
        return ceil(self.frames_until(0) / self.check_frames)

    @property
    def most_clipped(self) -> int:
        return int(CLIPPED_SHARE * self.check_frames)

    @property
    def dead_spans(self) -> dict[int, int]:
        """For each channel that a model listens to, the widest span of counts that is dead."""
        spans = {}
        for conditioning in (stage.conditioning for stage in reversed(self.stages)):
            for channel, scale in zip(conditioning.channels, conditioning.scale, strict=True):
                if scale:  # an envelope at rest is flat too
                    usual = min(int(DEAD_SHARE / abs(scale) / self.gain), 65535)
                    spans[channel] = usual if conditioning.filter.sections else -1
        return spans if self.dead_span is None else dict.fromkeys(spans, self.dead_span)


def describe_application(
    model: ModelFile, gate: ModelFile | None, path: Path | None, hop: int | None
) -> Application | None:
    """None if neither the model's metadata nor a file says how to condition its input."""
    known = read_metadata(model)
    if not known and not path:
        return None
    file = _read(path) if path else _File()
    trained = known.conditioning if known else None
    rate = file.rate or (trained and trained.filter.source_rate)
    names = file.channels or (trained and trained.source_channels) or model.window()[0]
    if not rate:
        raise InputError(f"{model.path} has no metadata, so {path} must give the sensor's `rate`")
    if isinstance(names, int):
        names = tuple(f"emg {number + 1}" for number in range(names))
    if len(names) > MOST_CHANNELS or len(set(names)) < len(names):
        raise InputError(
            f"the sensor may have up to {MOST_CHANNELS} channels, each with its own name; give "
            "`channels`, and `channels` under [model], in a --conditioning file"
        )
    if file.limits[0] >= file.limits[1]:
        raise InputError(f"{path}: `limits` are the lowest count and then the highest")

    main = _stage(model, "model", known, file.model, rate, names)
    if not 2 <= len(main.classes) <= MOST_CLASSES:
        raise InputError(f"the application needs a classifier of 2 to {MOST_CLASSES} classes")
    if main.embedding and file.smoothing:
        raise InputError(f"{model.path} gives no probabilities to smooth; leave out `smoothing`")
    second = None
    if gate:
        second = _stage(gate, "gate", read_metadata(gate), file.gate, rate, names)
    length, model_rate = main.conditioning.window[1], main.conditioning.filter.rate
    usual = min(DEFAULT_HOP_SECONDS * model_rate, length / 2)
    hop = hop or max(round(file.hop_seconds * model_rate if file.hop_seconds else usual), 1)
    if hop > length:
        raise InputError(f"the hop of {hop} samples is longer than the window of {length}")
    behaviour = {key: getattr(file, key) for key in Behaviour.model_fields}
    return Application(model=main, gate=second, hop=hop, **behaviour)


def _read(path: Path) -> _File:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not TOML saved as UTF-8: {error}") from None
    require_format(content, FORMAT, path)
    return validated(_File, content, str(path))


def read_metadata(model: ModelFile) -> Metadata | None:
    for entry in model.original.metadata_props:
        if entry.key == METADATA_KEY:
            try:
                content = dict(json.loads(entry.value))
            except ValueError, TypeError:
                raise InputError(f"{model.path} has damaged metadata; export it again") from None
            require_format(content, METADATA_FORMAT, model.path)
            return validated(Metadata, content, f"the metadata of {model.path}")
    return None


def _stage(
    model: ModelFile,
    role: str,
    known: Metadata | None,
    table: _ModelTable,
    sensor_rate: float,
    names: tuple[str, ...],
) -> Stage:
    """What the table says, and otherwise what the metadata says."""
    where = f"under [{role}] in a --conditioning file"
    rows, length = model.window()
    embedding = model.class_count() if role == "model" and model.gives_embedding() else 0
    values: dict[str, Any] = {
        "rate": sensor_rate,
        "channels": range(1, min(rows, len(names)) + 1),
        "mean": 0.0,
        "classes": tuple(map(str, range(model.class_count()))),
    }
    if known:
        trained = known.conditioning
        if len(trained.source_channels) != len(names) and not table.channels:
            raise InputError(
                f"{model.path} was trained on {len(trained.source_channels)} channels, and the "
                f"sensor has {len(names)}; list its `channels` {where}"
            )
        with np.errstate(divide="ignore"):
            deviation = 1 / np.array(trained.scale)
        values = {
            "rate": trained.filter.rate,
            "high_pass": trained.filter.high_pass,
            "channels": [channel + 1 for channel in trained.channels],
            "mean": trained.mean,
            "deviation": deviation,
            "classes": known.classes,
            "rest": None if known.rest is None else known.classes[known.rest],
        }
    values |= table.model_dump(exclude_none=True)
    if embedding and not known and not table.classes:
        del values["classes"]
    if missing := [key for key in ("high_pass", "deviation", "classes") if key not in values]:
        raise InputError(f"{model.path} has no metadata; give its `{missing[0]}` {where}")

    channels, classes, rest = values["channels"], values["classes"], values.get("rest")
    if not 0 < len(channels) <= rows or max(channels) > len(names):
        raise InputError(f"list 1 to {rows} `channels`, numbered from 1 to {len(names)}, {where}")
    for key in ("mean", "deviation"):
        if np.size(values[key]) not in (1, len(channels)):
            raise InputError(f"give one `{key}`, or one for each of {len(channels)} rows, {where}")
    count = len(classes) if embedding else model.class_count()
    if len(classes) != count or rest not in (None, *classes):
        raise InputError(f"list {count} `classes`, `rest` among them, {where}")
    conditioning = Conditioning(
        source_channels=names,
        filter=Filter.design(sensor_rate, values["rate"], values["high_pass"]),
        channels=tuple(channel - 1 for channel in channels),
        mean=np.broadcast_to(values["mean"], len(channels)).tolist(),
        scale=(1 / np.broadcast_to(values["deviation"], len(channels))).tolist(),
        window=(rows, length),
    )
    rest = "rest" if rest is None else rest
    return Stage(
        conditioning=conditioning,
        classes=classes,
        rest=classes.index(rest) if rest in classes else None,
        gives_probabilities=model.gives_probabilities(),
        embedding=embedding,
    )
