"""The application's twin in Python: float64 conditioning, and the models' integer references."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from liteemg.codegen.application import Application, Stage
from liteemg.codegen.build import Build
from liteemg.codegen.deployment import Deployment
from liteemg.codegen.encoding import Array
from liteemg.codegen.scenarios import Mode

from .companion import HostModel
from .decisions import Decision, Settings, Smoother, Verdict, probabilities
from .wearer import nearest, prototypes_in

# float32 conditioning moves a few inputs by a step, and a model passes that on as rounding noise.
PROBABILITY_TOLERANCE = 0.1
_WITHOUT_THE_MODEL = (Verdict.RESTING, Verdict.NO_DECISION)


class Pipeline:
    """What the application should compute for each window of some counts."""

    def __init__(
        self, deployment: Deployment, counts: Array, settings: Settings, record: bytes | None = None
    ) -> None:
        """`record` holds the prototypes of a build that gives an embedding."""
        self._deployment, self._counts, self._record = deployment, counts, record
        self._application = application = settings.applied_to(deployment.application)
        self._signals = [_conditioned(counts, stage, application) for stage in application.stages]
        self._host_model = cache(lambda mode: HostModel(deployment, mode))

    def faults(self, window: int) -> tuple[int, int]:
        """A bit for each dead channel, and for each that clips."""
        application, size = self._application, self._application.check_frames
        last = application.frames_until(window) // size
        first = max(last - application.window_checks, 0)
        checks = self._counts[first * size : last * size].astype(int)
        dead = clipping = 0
        for channel, span in application.dead_spans.items():
            counts = checks[:, channel].reshape(last - first, size)
            clipped = (counts <= application.limits[0]) | (counts >= application.limits[1])
            dead |= int((np.ptp(counts, axis=1) <= span).any()) << channel
            clipping |= int((clipped.sum(axis=1) > application.most_clipped).any()) << channel
        return dead, clipping

    def gate(self, window: int) -> float:
        application, build = self._application, self._deployment.gate
        if not application.gate or not build:
            return 1.0
        conditioning = application.gate.conditioning
        end, length = (
            conditioning.filter.position(application.frames_until(window)),
            conditioning.window[1],
        )
        rows = self._signals[1][:, max(end - length, 0) : end]
        outputs = _run(build, np.pad(rows, ((0, 0), (length - rows.shape[1], 0))))
        return float(probabilities(application.gate, outputs)[application.gate_output])

    def outputs(self, window: int, mode: Mode) -> Array:
        deployment, application = self._deployment, self._application
        rows = self._signals[0][:, window * application.hop :][:, : application.window]
        if mode is Mode.OFFLOAD or not deployment.model:
            return self._host_model(mode)(rows)
        if mode is Mode.EDGE:
            return _run(deployment.model, rows)
        if deployment.record.scenario is Mode.SPLIT:
            return self._host_model(mode)(_run(deployment.model, rows))
        return self._host_model(mode)(_tokens_of_whole(deployment, rows))

    def cosines(self, window: int) -> Array | None:
        """To each class's prototype, or None before enrolment."""
        if not self._record or not (build := self._deployment.model):
            return None
        counts, means = prototypes_in(self._record, len(self._application.model.classes))
        if np.count_nonzero(counts) < 2:
            return None
        program = build.manifest.program
        means = program.encoding(program.outputs[0]).dequantise(means)
        cosines: Array = nearest(self.outputs(window, Mode.EDGE)[None], means, counts > 0, -1)[1][0]
        return cosines

    def differences(self, decisions: Sequence[Decision]) -> Iterator[str]:
        """How a device's decisions differ from these, by more than a close call explains."""
        application, smoother = self._application, Smoother(self._application)
        for decision in decisions:
            window, verdict = decision.window, decision.verdict
            where = f"at {decision.seconds(application):.2f} s"
            dead, clipping = self.faults(window)
            trusted = (dead | clipping).bit_count() <= application.tolerated_faults
            if verdict is not Verdict.DECIDED:
                smoother.forget()
            if (decision.dead, decision.clipping) != (dead, clipping):
                yield f"{where} other electrodes are flagged"
            elif trusted == (verdict is Verdict.NO_DECISION):
                yield f"{where} there is {'no' if trusted else 'a'} decision"
            elif (
                trusted and abs(decision.gate - (gate := self.gate(window))) > PROBABILITY_TOLERANCE
            ):
                yield f"{where} the gate gives {decision.gate:.3f}, not {gate:.3f}"
            elif trusted and (verdict is Verdict.RESTING) != (
                decision.gate < np.float32(application.threshold)
            ):
                yield f"{where} the threshold was not obeyed"
            elif application.model.embedding and verdict not in _WITHOUT_THE_MODEL:
                yield from (f"{where} {each}" for each in self._mismatches(decision))
            elif verdict is Verdict.DECIDED:
                mean = smoother.add(self.outputs(window, decision.mode), decision.mode)
                ours, best = mean[decision.label], mean.max()
                if max(best - ours, abs(decision.confidence - ours)) > PROBABILITY_TOLERANCE:
                    yield (
                        f"{where} class {decision.label} has {decision.confidence:.3f}, "
                        f"and should have {ours:.3f} against the best's {best:.3f}"
                    )

    def _mismatches(self, decision: Decision) -> Iterator[str]:
        cosines, rejected = self.cosines(decision.window), decision.verdict is Verdict.REJECTED
        if (cosines is None) != (decision.verdict is Verdict.NOT_ENROLLED):
            yield "the prototypes in use are not those in storage"
        elif cosines is not None:
            best = cosines.max()
            ours = best if rejected else cosines[decision.label]
            if max(best - ours, abs(decision.confidence - ours)) > PROBABILITY_TOLERANCE:
                yield (
                    f"the cosine is {decision.confidence:.3f}, "
                    f"and should be {ours:.3f} against the best's {best:.3f}"
                )
            elif rejected != (decision.confidence < np.float32(self._application.min_similarity)):
                yield "the least similarity was not obeyed"


def _conditioned(counts: Array, stage: Stage, application: Application) -> Array:
    conditioning = stage.conditioning
    filtered = conditioning.filter.apply(counts[:, conditioning.channels] * application.gain)
    return np.asarray(conditioning.normalise(filtered.T[None])[0])


def _run(build: Build, rows: Array) -> Array:
    return build.manifest.program.run(rows[None])[0].ravel()


def _tokens_of_whole(deployment: Deployment, rows: Array) -> Array:
    assert deployment.model and deployment.tokens
    program, tokens = deployment.model.manifest.program, deployment.tokens
    layers = program.trace([program.encoding(program.inputs[0]).quantise(rows[None])])
    stored = next(output for layer, output in layers if layer is program.layers[tokens.layer])
    return tokens.real(stored.ravel())
