"""The models that the benchmarks run, most of which lie beside the checkout."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from liteemg.codegen.build import Build
from liteemg.codegen.compiler import compile_model
from liteemg.codegen.options import Options

ROOT = Path(__file__).resolve().parents[1]
MODELS = ROOT.parent / "shared" / "models"
WORK = ROOT / "build" / "bench"


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    calibration: Path | None
    test: Path


@cache
def case(name: str) -> Case | None:
    """A folder of ../shared/models, with "/qdq" for its quantised file, or a seeded network."""
    folder, work = MODELS / name.removesuffix("/qdq"), WORK / "data" / name
    work.mkdir(parents=True, exist_ok=True)
    if name in ("mobilenet_v2", "small"):
        from .networks import WRITERS

        model, samples = WRITERS[name](work)
        return Case(name, model, samples, samples)
    if not folder.is_dir():
        print(f"{name}: skipped, as it needs ../shared/models, which is not part of the project")
        return None
    if name.endswith("/qdq"):
        return Case(name, folder / "model_qdq.onnx", None, folder / "data.npz")
    if name == "silero_vad":  # its data has no states, so each frame starts from zeros
        x = np.load(folder / "data.npz")["x"]
        for part, frames in (("calibration", x[: len(x) // 2]), ("test", x)):
            np.savez(work / part, x=frames, state=np.zeros((len(frames), 2, 1, 128)))
    elif (folder / "data.npz").exists():
        arrays = np.load(folder / "data.npz")
        first = arrays["x"][: min(-(-len(arrays["x"]) // 2), 200)]
        np.save(work / "calibration.npy", arrays.get("calib", first))
        return Case(name, folder / "model.onnx", work / "calibration.npy", folder / "data.npz")
    if name == "espdl_tcn":  # it comes with no data, and was calibrated on noise
        np.save(work / "noise.npy", np.random.default_rng(0).normal(size=(64, 16, 24)))
        return Case(name, folder / "model.onnx", work / "noise.npy", work / "noise.npy")
    if not (work / "test.npz").exists():
        subprocess.run([sys.executable, MODELS / "make_windows.py", name, work], check=True)
    return Case(name, folder / "model.onnx", work / "calibration.npz", work / "test.npz")


@cache
def build_of(found: Case, options: Options) -> Build:
    folder = WORK / f"{found.name}-{options.cores}-{options.sram_kb}-{options.hop}-{options.board}"
    return compile_model(found.model, folder, found.calibration, options)


def verdict(met: bool) -> str:
    return "ok" if met else "MISS"
