"""The small models as emx-onnx-cgen compiles them, beside our builds, in the same simulator."""

import struct
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import tensor_dtype_to_np_dtype

from liteemg.cli.tables import kilobytes, print_table
from liteemg.codegen.encoding import file_values, real_values
from liteemg.codegen.options import Options
from liteemg.hil.metrics import sqnr_db
from liteemg.hil.report import Report
from liteemg.hil.sim import run_program
from liteemg.hil.verify import verify
from liteemg.hil.xtensa.toolchain import build_elf

from .cases import WORK, Case, build_of, case, verdict

PEER = "emx-onnx-cgen"
PORT = Path(__file__).with_name("peers_port")
# Not ecgformer, for which the peer asks for 19 MB of heap.
MODELS = (
    "gate",
    "mlperf_kws_dscnn",
    "mlperf_kws_dscnn/qdq",
    "tflm_person_detect/qdq",
    "mlperf_resnet8",
    "mlperf_ad_autoencoder",
    "zoo_mnist",
)
LEAST_RATIO = 2
# Against onnxruntime. In a quantised file, a sum near a tie may round the other way.
LEAST_FLOAT_DB, LEAST_QUANTISED_DB = 80, 30


def _build_peer(found: Case, report: Report, source: onnx.ValueInfoProto) -> Path:
    folder = WORK / "peers" / found.name
    folder.mkdir(parents=True, exist_ok=True)
    command: list[str | Path] = [Path(sys.executable).with_name(PEER), "compile", found.model]
    command.append(folder / "model.c")
    # There is no file to load weights from, and clang cannot address a large stack frame.
    command += ["--large-weight-threshold=0", "--large-temp-threshold=1"]
    if not source.type.tensor_type.shape.dim[0].dim_value:
        command.append(f"--input-dim={source.name}:0=1")
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    build_elf([PORT / "main.c"], folder / "model.elf", report.build.manifest.board, [folder])
    return folder / "model.elf"


def _run_peer(found: Case, report: Report) -> tuple[int, int, float]:
    """Its cycles, its heap's bytes and its SQNR, on the input that our build ran."""
    manifest, graph = report.build.manifest, onnx.load(found.model).graph
    program, values = manifest.program, {v.name: v for v in (*graph.input, *graph.output)}
    (source,), (result,) = program.inputs, program.outputs
    source_type, result_type = (
        tensor_dtype_to_np_dtype(values[port.name].type.tensor_type.elem_type)
        for port in (source, result)
    )
    sample = file_values(report.samples.inputs[0][0], source_type, program.encoding(source))
    elf = _build_peer(found, report, values[source.name])
    ran = run_program(elf, manifest.board, sample.astype(source_type).tobytes())
    assert ran.exit_code == 0, f"{PEER}'s {found.name} ran out of heap"

    costs = struct.Struct("<QQ")
    cycles, heap_bytes = costs.unpack_from(ran.stdout)
    expected = report.evaluation.outputs[0].float.ravel()
    held = np.frombuffer(ran.stdout, result_type, expected.size, costs.size)
    return cycles, heap_bytes, sqnr_db(expected, real_values(held, program.encoding(result)))


def run() -> bool:
    print(
        f"Simulated, at 240 MHz on board n16r8, from cold caches. The peer is {PEER} "
        f"{version(PEER)}.\nIt computes in float, and we in INT8. Our toolchain compiles its C, "
        "and clang's scalar code\nis slower than GCC's, so the ratios would be lower with ESP-IDF."
    )
    rows, passed = [], True
    for found in filter(None, map(case, MODELS)):
        report = verify(build_of(found, Options()), found.test, count=1)
        assert report.cycles and report.latency_ms
        cycles, heap_bytes, decibels = _run_peer(found, report)
        ratio = cycles / report.cycles
        is_right = decibels >= (LEAST_FLOAT_DB if found.calibration else LEAST_QUANTISED_DB)
        met = is_right and report.bit_exact and ratio >= LEAST_RATIO
        passed &= met
        rows.append(
            (
                found.name,
                f"{ratio * report.latency_ms:,.1f}",
                f"{report.latency_ms:,.2f}",
                f"{ratio:.0f}",
                f"{cycles / report.macs:.1f}",
                kilobytes(heap_bytes),
                f"{decibels:.0f}" if is_right else f"WRONG: {decibels:.0f}",
                "yes" if report.bit_exact else "NO",
                verdict(met),
            )
        )
    headings = "model", ">peer ms", ">our ms", ">times", ">peer cycles/MAC", ">peer heap KB"
    print_table((*headings, ">peer SQNR dB", "ours bit-exact", ""), rows)
    return passed
