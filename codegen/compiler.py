"""The compiler's passes, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from threadpoolctl import threadpool_limits

from .bind import Bound, bind
from .boards import Board, load_board
from .build import Build, Manifest
from .calibrate import calibrate
from .emit import emit
from .enrolment import enrolment_tag
from .functions import Function, render_functions
from .graph import Graph
from .load import read_model, simplify
from .lower import lower
from .options import Options
from .planner import plan_memory
from .project import write_example_project
from .quantise import quantise
from .samples import Samples, load_samples
from .source import Source
from .storage import check_destination, remove_deployment, save_build, writing
from .streaming import Carried


@dataclass(frozen=True)
class Compiled:
    """A model's library, before it is written anywhere."""

    model: onnx.ModelProto
    graph: Graph
    carried: dict[int, Carried]
    sources: dict[str, bytes]
    manifest: Manifest

    def save(self, folder: Path) -> Build:
        return save_build(folder, self.manifest, self.sources, self.model)


@dataclass(frozen=True)
class Quantised:
    """A model's arithmetic and kernels, which are the same for every budget of memory."""

    model: onnx.ModelProto
    graph: Graph
    bound: Bound
    functions: Sequence[Function]
    board: Board
    cut: str | None

    def place(self, options: Options, replaced: Path | None = None) -> Compiled:
        """`replaced` is the folder that the build will go into."""
        plan = plan_memory(self.bound, self.functions, self.board, options)
        tag = enrolment_tag(self.model, self.bound.program, replaced)
        sources, manifest = emit(plan, tag)
        manifest = replace(manifest, cut=self.cut)
        return Compiled(self.model, self.graph, self.bound.carried, sources, manifest)


def compile_model(
    model: Path | str,
    output: Path | str,
    calibration: Path | str | None = None,
    options: Options | None = None,
) -> Build:
    """Compile an ONNX file into the folder `output`. `deploy_model` adds a scenario and a gate.

    `calibration` is an .npz or .npy file of typical inputs; a quantised model needs none.
    Raises InputError, and leaves an earlier build as it was, if the model cannot be compiled.
    """
    model, output = Path(model), Path(output)
    given = [model, Path(calibration)] if calibration else [model]
    check_destination(output, given)
    original = read_model(model)
    source = simplify(original)
    samples = load_samples(Path(calibration), input_shapes(source)) if calibration else None
    options = options or Options()
    compiled = quantise_model(original, source, samples, options).place(options, output)
    with writing(output, given):
        build = compiled.save(output)
        remove_deployment(output)
        write_example_project(output, build)
    return build


def quantise_model(
    model: onnx.ModelProto,
    source: Source,
    samples: Samples | None,
    options: Options,
    cut: str | None = None,
) -> Quantised:
    """`source` is `model`, simplified."""
    board = load_board(options.board)
    graph = lower(source, cut)
    observed = calibrate(source, graph, samples) if samples else {}
    with threadpool_limits(1):  # BLAS rounds differently on more threads, and so would the weights
        program = quantise(source, graph, observed, options)
    bound = bind(program, options.hop)
    return Quantised(model, graph, bound, render_functions(bound, options.name), board, cut)


def input_shapes(source: Source) -> dict[str, tuple[int, ...]]:
    return {name: source.shapes[name] for name in source.inputs}
