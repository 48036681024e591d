"""Run samples on a target, as many at once as it allows, and check each of their layers."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits

from liteemg.codegen.build import Manifest
from liteemg.codegen.encoding import Array
from liteemg.codegen.project import Settings

from .device import Device, connect
from .evaluation import Progress, no_progress
from .exactness import Mismatch, first_mismatch
from .sim import CycleSplit, ProgramStopped
from .streamed import Streamed, check_stream
from .targets import Target


@dataclass
class Trials:
    """What a target did. After a mismatch or a fault it is given no more samples."""

    timing: str = "none"
    megahertz: int = 0
    settings: Settings | None = None  # as a board reports them
    outputs: dict[int, list[Array]] = field(default_factory=dict)  # stored, by sample
    cycles: dict[int, CycleSplit] = field(default_factory=dict)  # by sample, with no observer
    layer_cycles: list[CycleSplit] | None = None
    streamed: Streamed | None = None
    mismatch: Mismatch | None = None
    fault: str | None = None  # why the program stopped

    @property
    def problem(self) -> str | None:
        return str(self.mismatch) if self.mismatch else self.fault


def run_trials(
    target: Target,
    manifest: Manifest,
    stored_inputs: Sequence[Array],
    timed: int,
    profile: bool = True,
    progress: Progress = no_progress,
) -> Trials:
    """Trace every sample. The first `timed` also run unobserved, and must give the same outputs."""
    count = len(stored_inputs[0])
    trials = Trials()
    mismatches: list[Mismatch] = []
    stop = threading.Event()

    def check(device: Device, sample: int) -> None:
        inputs = [stored[sample] for stored in stored_inputs]
        device.load(inputs)
        outputs = {}
        # The unobserved run goes first, so that it cannot lean on what the other leaves behind.
        if sample < timed:
            trials.cycles[sample] = device.time()
            outputs["timed"] = device.outputs()
        layers = device.trace()
        trials.outputs[sample] = outputs["traced"] = device.outputs()
        if mismatch := first_mismatch(manifest, sample, inputs, layers, outputs):
            mismatches.append(mismatch)
            stop.set()
        progress("inputs on the target", len(trials.outputs), count)

    def serve(copy: int, copies: int) -> None:
        """Each copy has a fixed share of the samples, so that a failure can be repeated."""
        try:
            with connect(target, manifest) as device:
                trials.timing, trials.megahertz = device.timing, device.megahertz
                trials.settings = device.settings
                for sample in range(copy, count + 1, copies):
                    if sample != copy and stop.is_set():
                        return
                    if sample < count:
                        check(device, sample)
                    elif profile and device.timing != "none":
                        device.load([stored[0] for stored in stored_inputs])
                        trials.layer_cycles = device.profile()
                if manifest.streaming and copy == copies - 1:
                    trials.streamed = check_stream(device, manifest, stored_inputs[0])
        except ProgramStopped as fault:
            trials.fault = str(fault)
            stop.set()
        except BaseException:
            stop.set()
            raise

    copies = min(target.copies, count + profile)
    # The targets have the cores, and threads of BLAS would only spin for them.
    with threadpool_limits(1), ThreadPoolExecutor(copies) as pool:
        others = [pool.submit(serve, copy, copies) for copy in range(1, copies)]
        try:
            serve(0, copies)
            for other in others:
                other.result()
        finally:
            stop.set()
    trials.mismatch = min(mismatches, key=lambda each: (each.layer, each.sample), default=None)
    return trials
