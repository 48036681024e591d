"""INT8 against float, beside onnxruntime's per-channel MinMax quantiser."""

import logging
from math import inf
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from liteemg.cli.tables import print_table
from liteemg.codegen.compiler import input_shapes
from liteemg.codegen.encoding import Array
from liteemg.codegen.float_model import FloatModel
from liteemg.codegen.load import load
from liteemg.codegen.options import Options
from liteemg.codegen.samples import load_samples
from liteemg.hil import metrics
from liteemg.hil.evaluation import evaluate, open_case

from .cases import WORK, Case, build_of, case, verdict

# For each model: the least accuracy, the most points lost, the least agreement, ESP-PPQ's SQNR.
FLOORS = {
    "liteemg_fm": (0, 0.5, 0.97, 27.0),
    "liteemg_fm on n8r8": (0, inf, 0.97, None),  # which takes 7-bit weights
    "gate": (0, inf, 0, 23.5),
    "mlperf_kws_dscnn": (89.5, 0.5, 0, 22.6),
    "mlperf_kws_dscnn/qdq": (89.5, inf, 0, None),
    "mlperf_resnet8": (0, inf, 0, None),
    "mlperf_vww_mobilenet": (0, inf, 0, None),
    "mlperf_ad_autoencoder": (0, inf, 0, None),
    "zoo_mnist": (0, inf, 0, None),
    "ecgformer": (0, inf, 0, None),
    "espdl_tcn": (0, inf, 0, None),
    "silero_vad": (0, inf, 0, None),
}


class _Feeds:
    def __init__(self, names: list[str], inputs: list[Array]) -> None:
        samples = zip(*inputs, strict=True)
        self._feeds = (dict(zip(names, sample, strict=True)) for sample in samples)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _by_onnxruntime(found: Case, calibration: Path, inputs: list[Array]) -> Array:
    """Its outputs, with a spectrogram left in float, as it has to be."""
    source = load(found.model)
    model = onnx.ModelProto.FromString(source.model.SerializeToString())
    for node in model.graph.node:
        node.name = node.output[0]
    ops = [node.op_type for node in model.graph.node]
    front_end = model.graph.node[: ops.index("Conv")] if "STFT" in ops else []
    samples = load_samples(calibration, input_shapes(source))
    logging.getLogger().setLevel(logging.ERROR)
    quantization.quantize_static(
        model,
        WORK / "onnxruntime.onnx",
        _Feeds(source.inputs, samples.inputs),
        per_channel=True,
        nodes_to_exclude=[node.name for node in front_end],
    )
    quantised = FloatModel(onnx.load(WORK / "onnxruntime.onnx"))
    return np.stack([quantised.run(sample)[0] for sample in zip(*inputs, strict=True)])


def run() -> bool:
    print("On the host, in the integer arithmetic that the simulator was shown to equal.")
    rows, passed = [], True
    for name, (least, most_lost, least_agreement, ppq_db) in FLOORS.items():
        model, _, board = name.partition(" on ")
        if not (found := case(model)):
            continue
        options = Options(board=board or Options.board)
        build, samples = open_case(build_of(found, options), found.test)
        output = evaluate(build, samples).outputs[0]
        sqnr_db, agreement = metrics.sqnr_db(output.float, output.int8), metrics.agreement(output)
        rival_db = None
        if found.calibration and not board:
            rival = _by_onnxruntime(found, found.calibration, samples.inputs)
            rival_db = metrics.sqnr_db(output.float, rival.reshape(output.float.shape))
        met = sqnr_db >= max(rival_db or 0, ppq_db or 0) and agreement >= least_agreement
        accuracies = ["", ""]
        if samples.labels is not None:
            decided = (metrics.decisions(output, each) for each in (output.float, output.int8))
            in_float, in_int8 = (100 * np.mean(each.ravel() == samples.labels) for each in decided)
            met &= in_int8 >= max(least, in_float - most_lost)
            accuracies = [f"{in_float:.1f}", f"{in_int8:.1f}"]
        passed &= met
        decibels = ("" if each is None else f"{each:.1f}" for each in (sqnr_db, rival_db, ppq_db))
        counts = str(len(samples)), *accuracies, f"{100 * agreement:.1f}"
        rows.append((name, *counts, *decibels, verdict(met)))
    headings = "model", ">inputs", ">float %", ">INT8 %", ">agree %", ">SQNR dB"
    print_table((*headings, ">onnxruntime", ">ESP-PPQ", ""), rows)
    return passed
