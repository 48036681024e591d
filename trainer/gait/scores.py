"""How close estimated envelopes are to recorded ones, and what needs no network to reach."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from liteemg.common.files import replacing

from ..recording import Floats
from .cycles import Cycles

RIDGE_LAGS = (-10, -5, 0, 5, 10)  # in steps
MOST_RIDGE_CYCLES = 2000


def measure(truth: Floats, estimate: Floats) -> dict[str, Floats]:
    """Each metric for each cycle and muscle. A flat estimate has r = 0."""
    centred, guessed = (x - x.mean(1, keepdims=True) for x in (truth, estimate))
    error, spread = np.square(truth - estimate).mean(1), truth.std(1) * estimate.std(1)
    return {
        "nrmse": np.sqrt(error) / np.ptp(truth, 1),
        "r": (centred * guessed).mean(1) / np.maximum(spread, 1e-12),
        "r2": 1 - error / truth.var(1),
        "peak_timing": np.abs(truth.argmax(1) - estimate.argmax(1)) / truth.shape[1],
        "peak_amplitude": np.abs(1 - estimate.max(1) / truth.max(1)),
    }


def score(test: Cycles, estimate: Floats) -> dict[str, Any]:
    """Means over cycles: of all muscles, of each, and of each mode."""
    metrics = measure(test.emg, estimate)

    def means(*where: Any) -> dict[str, float]:
        return {name: float(values[where].mean()) for name, values in metrics.items()}

    return {
        "all": means(),
        "muscles": {name: means(..., n) for n, name in enumerate(test.muscles.tolist())},
        "modes": {mode: means(test.modes == mode) for mode in np.unique(test.modes).tolist()},
    }


def baselines(training: Cycles, test: Cycles) -> dict[str, Floats]:
    """The mean training cycle, which ignores the IMUs, and ridge regression on nearby steps."""
    deviation = np.maximum(training.imu.std((0, 1)), 1e-12)

    def context(cycles: Cycles) -> Floats:
        lagged = np.concatenate([np.roll(cycles.imu / deviation, lag, 1) for lag in RIDGE_LAGS], 2)
        return lagged.reshape(-1, lagged.shape[2]).astype(np.float64)

    some = training[:: len(training) // MOST_RIDGE_CYCLES + 1]
    ridge = Ridge(alpha=0.1 * len(some) * some.imu.shape[1]).fit(
        context(some), np.concatenate(some.emg)
    )
    return {
        "mean cycle": np.broadcast_to(training.emg.mean(0), test.emg.shape),
        "ridge": ridge.predict(context(test)).reshape(test.emg.shape),
    }


def draw_envelopes(test: Cycles, estimates: dict[str, Floats], path: Path) -> None:
    """A row for each mode and a column for each muscle: the mean cycle, and its deviation."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    modes, percent = np.unique(test.modes), np.linspace(0, 100, test.emg.shape[1], endpoint=False)
    with rc_context({"text.parse_math": False}), replacing(path) as scratch:
        figure = Figure(
            figsize=(1 + 1.7 * len(test.muscles), 1.2 + 1.5 * len(modes)), layout="constrained"
        )
        grid = figure.subplots(
            len(modes), len(test.muscles), sharex=True, sharey=True, squeeze=False
        )
        for (row, muscle), axes in np.ndenumerate(grid):
            for name, envelopes in {"recorded": test.emg, **estimates}.items():
                curves = envelopes[test.modes == modes[row], :, muscle]
                mean, deviation = curves.mean(0), curves.std(0)
                axes.plot(percent, mean, label=name)
                axes.fill_between(percent, mean - deviation, mean + deviation, alpha=0.2)
            axes.set(title="" if row else test.muscles[muscle], ylabel="" if muscle else modes[row])
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
        figure.supxlabel("% of the gait cycle")
        figure.savefig(scratch)
