"""The compiler's passes, in order."""

from pathlib import Path

from .bind import bind
from .boards import load_board
from .build import Build
from .calibrate import calibrate
from .emit import emit
from .functions import render_functions
from .load import read_model, simplify
from .lower import lower
from .options import Options
from .plan import plan_memory
from .quantise import quantise
from .samples import load_samples
from .storage import check_destination, save_build


def compile_model(
    model: Path, output: Path, calibration: Path | None = None, options: Options | None = None
) -> Build:
    """Compile an ONNX file into the folder `output`.

    `calibration` is an .npz or .npy file of typical inputs; a quantised model needs none.
    Raises InputError, and leaves an earlier build as it was, if the model cannot be compiled.
    """
    options = options or Options()
    board = load_board(options.board)
    check_destination(output, [model, calibration] if calibration else [model])

    original = read_model(model)
    source = simplify(original)
    graph = lower(source)
    shapes = {name: source.shapes[name] for name in source.inputs}
    observed = calibrate(source, graph, load_samples(calibration, shapes)) if calibration else {}
    program = quantise(source, graph, observed, options)
    bound = bind(program, options.hop)
    functions = render_functions(bound, options.name)
    plan = plan_memory(bound, functions, board, options)
    sources, manifest = emit(plan)
    return save_build(output, manifest, sources, original)
