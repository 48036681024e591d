"""What a real arm does to a signal. Training draws on these, and evaluation applies each.

Each changes z-scored windows [batch, channels, samples] in place, so a level of 0.01 is 1% of a
channel's standard deviation. A level is a number, or one for each window as [batch, 1, 1].
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from liteemg.common.conditioning import HIGH_PASS_ORDER, Filter

from .recording import Floats, Integers
from .windows import Windows

Level = float | Floats

TURNS = (-1, 0, 1)  # of a band that has slipped, in electrodes


def add_noise(x: Floats, rng: Generator, level: Level) -> None:
    x += level * rng.standard_normal(x.shape, np.float32)


def change_gain(x: Floats, rng: Generator, decibels: float, together: bool = False) -> None:
    shape = (len(x), 1 if together else x.shape[1], 1)
    x *= (10 ** (rng.uniform(-decibels, decibels, shape) / 20)).astype(np.float32)


def kill_channel(x: Floats, rng: Generator) -> None:
    x[np.arange(len(x)), rng.integers(x.shape[1], size=len(x))] = 0


def add_hum(x: Floats, rng: Generator, level: Level, rate: float) -> None:
    """Mains at 50 or 60 Hz, up to twice as strong or absent on each channel."""
    cycles = rng.choice([50, 60], (len(x), 1, 1)) / rate * np.arange(x.shape[2])
    wave = np.sin(2 * np.pi * (cycles + rng.random((len(x), 1, 1)))).astype(np.float32)
    x += (level * rng.uniform(0, 2, (*x.shape[:2], 1))).astype(np.float32) * wave


def add_motion(x: Floats, rng: Generator, level: Level, design: Filter) -> None:
    """A knock on the electrodes in each window: 5 to 20 Hz, dying away, as the filter leaves it."""
    each = (len(x), 1, 1)
    hertz, decay = rng.uniform(5, 20, each), rng.uniform(0.05, 0.3, each)
    time = np.maximum(np.arange(x.shape[2]) - rng.integers(x.shape[2], size=each), 0) / design.rate
    passed = (1 + (design.high_pass / hertz) ** (2 * HIGH_PASS_ORDER)) ** -0.5
    wave = (passed * np.sin(2 * np.pi * hertz * time) * np.exp(-time / decay)).astype(np.float32)
    x += level * rng.standard_normal((*x.shape[:2], 1), np.float32) * wave


def tense_muscle(x: Floats, rng: Generator, decibels: float) -> None:
    """Raise a channel and its neighbours, as a muscle does that only holds the arm's posture."""
    count = x.shape[1]
    away = (np.arange(count)[:, None] - rng.uniform(0, count, (len(x), 1, 1))) % count
    nearness = np.exp(-(np.minimum(away, count - away) ** 2))
    x *= (10 ** (rng.uniform(0, decibels, (len(x), 1, 1)) * nearness / 20)).astype(np.float32)


@dataclass(frozen=True)
class Augmentation:
    """How training disturbs its windows. Gains are in decibels, either way."""

    effort: float
    channel_gain: float
    posture: float = 0.0
    any_turn: bool = False

    def draw_turns(self, windows: Windows, count: int, rng: Generator) -> Integers:
        if self.any_turn:
            return rng.integers(max(windows.ring, 1), size=count)
        slips: Integers = rng.choice(TURNS, count, p=[0.06, 0.88, 0.06])
        return slips * bool(windows.ring)

    def disturb(self, windows: Windows, batch: Floats, rng: Generator) -> None:
        """Each window is disturbed in a few ways, or in its gains alone."""
        design = windows.conditioning.filter
        x = batch[:, : len(windows.conditioning.channels)]
        quarter = len(x) // 4

        def levels(low: float, high: float) -> Floats:
            choices = np.geomspace(low, high, 64, dtype=np.float32)
            return choices[rng.integers(64, size=quarter), None, None]

        change_gain(x, rng, self.effort, together=True)
        change_gain(x, rng, self.channel_gain)
        # Rows are in random order, so a slice of the batch is a random share of it.
        if self.posture and x.shape[1] > 2:
            tense_muscle(x[::2], rng, self.posture)
        add_noise(x[:quarter], rng, levels(0.005, 0.15))
        add_hum(x[quarter // 2 :][:quarter], rng, levels(0.01, 0.3), design.rate)
        add_motion(x[2 * quarter :][:quarter], rng, levels(0.3, 5), design)
        if x.shape[1] > 2:
            kill_channel(x[3::4], rng)


ANY_ARM = Augmentation(effort=4, channel_gain=2.5)
DRIFTING_ARM = Augmentation(effort=2, channel_gain=1)  # the rest of its drift is measured
# Between people, rest differs from a gesture in its level on all channels, not in its pattern.
STRANGER_AT_REST = Augmentation(effort=2, channel_gain=2.5, posture=15, any_turn=True)
