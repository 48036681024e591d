"""What a real arm does to a signal. Training draws on these, and evaluation applies each.

Each changes z-scored windows [batch, channels, samples] in place, so a level of 0.01 is 1% of a
channel's standard deviation. A level is a number, or one for each window as [batch, 1, 1].
"""

import numpy as np
from numpy.random import Generator

from liteemg.common.conditioning import HIGH_PASS_ORDER, Filter

from .recording import Floats, Integers
from .windows import Windows

Level = float | Floats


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


def augmented(
    windows: Windows, rows: Integers, ends: Integers, length: int, rng: Generator
) -> Floats:
    """Cut training windows, each disturbed in a few ways or in none."""
    design = windows.conditioning.filter
    turns = rng.choice([-1, 0, 1], len(rows), p=[0.06, 0.88, 0.06])
    batch = windows.cut(rows, ends, length, turns)
    x = batch[:, : len(windows.conditioning.channels)]

    def levels(count: int, low: float, high: float) -> Floats:
        return np.geomspace(low, high, 64, dtype=np.float32)[rng.integers(64, size=(count, 1, 1))]

    change_gain(x, rng, decibels=4, together=True)
    change_gain(x, rng, decibels=2.5)
    # Rows are in random order, so a slice of the batch is a random share of it.
    quarter = len(x) // 4
    noisy, humming, knocked = x[:quarter], x[quarter // 2 :][:quarter], x[2 * quarter :][:quarter]
    add_noise(noisy, rng, levels(quarter, 0.005, 0.15))
    add_hum(humming, rng, levels(quarter, 0.01, 0.3), design.rate)
    add_motion(knocked, rng, levels(quarter, 0.3, 5), design)
    if x.shape[1] > 2:
        kill_channel(x[3::4], rng)
    return batch
