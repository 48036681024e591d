"""Compile a model for a scenario: the device's part of it, a gate, and the application."""

from contextlib import suppress
from dataclasses import asdict, replace
from math import ceil, prod
from pathlib import Path

import numpy as np
import onnx

from liteemg.common.errors import InputError
from liteemg.common.files import replacing, write_whole

from .application import Application, describe_application
from .boards import load_board
from .build import Memory
from .compiler import Compiled, input_shapes, quantise_model
from .deployment import Deployment, Record, load_deployment
from .emit_application import Parts, emit_application, total_memory
from .load import simplify
from .model_file import ModelFile
from .options import SMALL_SRAM_KB, Options
from .partition import Tokens, device_half, find_cut, find_tokens, host_half, require_real_ports
from .project import content_hash, remove_project, write_application_project, write_example_project
from .samples import load_samples
from .scenarios import Mode, Setup
from .storage import DEPLOYMENT, check_destination, remove_build, remove_deployment, writing
from .windows import load_gate_samples

_LEAST_FREE_PSRAM_KB = 32  # once the application's buffers have taken their part of the reserve
_DEFAULT_SRAM_KB = 240  # what BLE leaves
_GATE_PARTS = 3  # beside a model, the gate tries to make do with one such part of the budget
_MOST_NAME_LETTERS = 35  # so that the gate's name is within the limit too


def deploy_model(
    model: Path,
    output: Path,
    calibration: Path | None = None,
    options: Options | None = None,
    setup: Setup | None = None,
) -> Deployment:
    """As `compile_model`, with what `setup` adds. All of it shares the budgets of `options`."""
    options, setup, notes = scenario_options(options or Options()), setup or Setup(), list[str]()
    paths = (model, calibration, setup.gate, setup.gate_calibration, setup.conditioning)
    given = [path for path in paths if path]
    check_destination(output, given, deploying=True)
    whole = ModelFile.read(model)
    if setup.scenario is not Mode.EDGE:
        require_real_ports(whole.original)
    gate_file = ModelFile.read(setup.gate) if setup.gate else None
    application = describe_application(whole, gate_file, setup.conditioning, options.hop)
    if not application:
        notes.append("there is no application: the model has no metadata, and no --conditioning")
    enrols = application and application.model.embedding
    if enrols and (setup.scenario is not Mode.EDGE or setup.cut):
        raise InputError(
            f"{model} gives an embedding, which only the device compares with its prototypes; "
            "use --scenario edge with no --cut, or compile a classifier"
        )
    cut = None if enrols or setup.scenario is Mode.OFFLOAD else find_cut(whole.source, setup.cut)
    cut_size = prod(whole.source.shapes[cut]) if cut else 0
    parts = Parts(setup.scenario, load_board(options.board), options.cores, application)

    if gate_file:
        gate = _compile_gate(gate_file, whole, calibration, application, options, setup, notes)
        parts = replace(parts, gate=gate)
    left = _what_is_left(options, total_memory(parts, cut_size), parts)
    if setup.scenario is not Mode.OFFLOAD:
        compiled = _compile_device_part(whole, cut, calibration, left, setup.scenario, output)
        tokens = find_tokens(compiled, cut, cut_size) if cut else None
        if not tokens and setup.cut:
            raise InputError(f"the layers round {cut!r} are fused; name another --cut")
        parts, cut = replace(parts, model=compiled, tokens=tokens), cut if tokens else None
    with writing(output, given, deploying=True):
        return _save(output, parts, whole, cut, notes)


def scenario_options(options: Options) -> Options:
    """With the budget of SRAM that a scenario has."""
    return options if options.sram_kb else replace(options, sram_kb=_DEFAULT_SRAM_KB)


def _compile_gate(
    gate: ModelFile,
    model: ModelFile,
    calibration: Path | None,
    application: Application | None,
    options: Options,
    setup: Setup,
    notes: list[str],
) -> Compiled:
    if gate.class_count() > 2 or len(gate.source.outputs) > 1:
        raise InputError(f"a gate gives one number, or rest and gesture; {gate.path} gives more")
    beside = gate.path.with_name("calibration.npz")
    samples = None
    if path := setup.gate_calibration or (beside if beside.is_file() else calibration):
        shapes = input_shapes(gate.source), input_shapes(model.source)
        samples, derived = load_gate_samples(path, *shapes, application)
        if derived:
            notes.append(
                "the gate was calibrated on the model's windows, resampled; "
                "--gate-calibration takes its own"
            )
    own = Options(f"{options.name[:_MOST_NAME_LETTERS]}_gate", options.board, options.cores)
    own = replace(own, preload=options.preload, ranges=options.ranges)
    own = replace(own, sram_kb=options.sram_bytes / 1024)
    share_kb = options.sram_bytes // _GATE_PARTS / 1024
    modest = [own.within_sram(min(SMALL_SRAM_KB, share_kb)), replace(own, sram_kb=share_kb)]
    try:
        quantised = quantise_model(gate.original, gate.source, samples, own)
        for budget in modest if setup.scenario is not Mode.OFFLOAD else ():
            with suppress(InputError):  # then it gets what it needs, or says how much that is
                return quantised.place(budget)
        return quantised.place(own)
    except InputError as error:
        cause = str(error).replace("--calibration", "--gate-calibration")
        raise InputError(f"the gate {gate.path}: {cause}") from None


def _compile_device_part(
    whole: ModelFile,
    cut: str | None,
    calibration: Path | None,
    options: Options,
    scenario: Mode,
    output: Path,
) -> Compiled:
    samples = load_samples(calibration, input_shapes(whole.source)) if calibration else None
    if scenario is Mode.EDGE:
        quantised = quantise_model(whole.original, whole.source, samples, options, cut)
        return quantised.place(options, output)
    if not cut:
        raise InputError(
            f"no one tensor parts {whole.path} into two halves with weights; use edge or offload"
        )
    half, options = device_half(whole, cut), replace(options, narrow_outputs=True)
    return quantise_model(half, simplify(half), samples, options, cut).place(options)


def _what_is_left(options: Options, taken: Memory, parts: Parts) -> Options:
    if taken.sram_bytes >= options.sram_bytes or taken.psram_bytes > parts.board.psram_bytes:
        raise InputError(
            f"the gate and the application's buffers alone take {taken.sram_bytes // 1024:,} KB of "
            f"SRAM and {taken.psram_bytes // 1024:,} KB of PSRAM, and there are "
            f"{options.sram_bytes // 1024:,} and {parts.board.psram_bytes // 1024:,} KB; "
            "pass a larger --sram, or choose a board with more PSRAM"
        )
    return replace(
        options,
        sram_taken_bytes=options.sram_taken_bytes + taken.sram_bytes,
        psram_reserve_kb=max(
            options.psram_reserve_kb, ceil(taken.psram_bytes / 1024) + _LEAST_FREE_PSRAM_KB
        ),
        flash_reserve_kb=options.flash_reserve_kb + ceil(taken.flash_bytes / 1024),
    )


def _save(
    folder: Path, parts: Parts, whole: ModelFile, cut: str | None, notes: list[str]
) -> Deployment:
    digests = [each.manifest.digest if each else None for each in (parts.model, parts.gate)]
    host: dict[str, onnx.ModelProto] = {}
    if parts.scenario is not Mode.EDGE:
        host["whole.onnx" if cut else "host.onnx"] = whole.original
    if cut:
        host["host.onnx"] = host_half(whole, cut)
    digest, sources = emit_application(parts)
    record = Record(
        scenario=parts.scenario,
        digest=digest,
        board=parts.board,
        cores=parts.cores,
        cut=cut,
        application=parts.application,
        memory=total_memory(parts),
        model_digest=digests[0],
        gate_digest=digests[1],
        sources={name: content_hash(content) for name, content in sources.items()},
        notes=tuple(notes),
    )
    if parts.model:
        parts.model.save(folder)
    else:
        remove_build(folder)
    remove_deployment(folder)
    # This comes first, so that compiling again may replace what an interruption leaves.
    write_whole(folder / DEPLOYMENT, record.model_dump_json().encode())
    if parts.gate:
        parts.gate.save(folder / "gate")
    for name, content in sources.items():
        write_whole(folder / "app" / name, content)
    for name, model in host.items():
        write_whole(folder / name, model.SerializeToString())
    if parts.tokens:
        _write_tokens(folder / "tokens.npz", parts.tokens)
    return _with_project(load_deployment(folder))


def _with_project(deployment: Deployment) -> Deployment:
    folder, record, builds = deployment.folder, deployment.record, deployment.builds
    if record.application:
        names = [build.manifest.name for build in builds]
        write_application_project(folder, record.board, names, deployment.source_folders)
    elif builds:
        write_example_project(folder, builds[0])
    else:
        remove_project(folder)
    return deployment


def _write_tokens(path: Path, tokens: Tokens) -> None:
    with replacing(path) as scratch:
        np.savez(scratch, **asdict(tokens))
