"""Emit: the source files of a plan, and the manifest that describes them."""

from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files

from liteemg.common.errors import InputError

from .allocate import Region
from .build import LayerPlan, Manifest, Memory
from .encoding import Encoding
from .kernel import VECTOR_BYTES, Layout, round_up
from .placement import batch_blocks, fetch_ahead_bytes
from .plan import MARK_BYTES, Plan
from .program import Port
from .project import library_files
from .render import render
from .steps import Steps
from .work import Address


@dataclass(frozen=True)
class _Buffer:
    """One of the caller's buffers, as the header shows it."""

    identifier: str
    port: Port
    layout: Layout
    encoding: Encoding

    @property
    def bytes(self) -> int:
        return round_up(self.layout.row_bytes) + VECTOR_BYTES


@dataclass(frozen=True)
class _LayerRow:
    name: str
    function: str
    layout: Layout
    zero: int
    constants: Address
    scratch: Address
    scratch_bytes: int
    staging: Address | None
    streamed: bool
    blocks: int
    block_bytes: int
    batch: int
    fetch_ahead: int
    input_strides: list[int]


def emit(plan: Plan, enrolment: str = "") -> tuple[dict[str, bytes], Manifest]:
    name, steps = plan.options.name, Steps(plan)
    program = plan.bound.program
    blob = plan.blob
    memory = _memory(plan)
    inputs, outputs = (
        _buffers(plan, "input", program.inputs),
        _buffers(plan, "output", program.outputs),
    )
    offset_bits = 32 - (len(Region) + len(inputs) + len(outputs)).bit_length()
    if max(len(blob), memory.psram_bytes, *(b.bytes for b in (*inputs, *outputs))) >> offset_bits:
        raise InputError(
            "the model has too many inputs and outputs for its size; join some of them"
        )
    variables = {
        "name": name,
        "NAME": name.upper(),
        "plan": plan,
        "enrolment": enrolment,
        "memory": memory,
        "inputs": inputs,
        "outputs": outputs,
        "functions": list(dict.fromkeys(plan.functions)),
        "layers": _layer_rows(plan, steps),
        "steps": steps.steps,
        "whole_steps": len(steps.whole),
        "stage_steps": steps.stages,
        "window": steps.window,
        "stream": steps.stream if plan.options.preload else [],
        "most_inputs": max(1, *(len(layer.inputs) for layer in program.layers)),
        "mark_bytes": MARK_BYTES,
        "offset_bits": offset_bits,
        "copied_to_sram": plan.constant_bytes[Region.SRAM],
        "copied_to_psram": plan.constant_bytes[Region.PSRAM],
        "psram_source": plan.blob_start(Region.PSRAM),
        "weights_hash": sha256(blob).hexdigest(),
        "at": _spelled,
    }
    sources = {
        f"{name}{suffix}": render(f"model/model{suffix}.j2", **variables).encode()
        for suffix in (".c", "_kernels.h", "_kernels.c", "_pie.S", "_weights.S")
    }
    sources[f"{name}_weights.bin"] = blob
    sources["liteemg.h"] = files("liteemg.firmware").joinpath("include/liteemg.h").read_bytes()
    header = render("model/model.h.j2", digest="", **variables).encode()
    digest = sha256(b"".join([header, *sources.values()])).hexdigest()[:16]
    sources[f"{name}.h"] = render("model/model.h.j2", digest=digest, **variables).encode()
    sources |= library_files(name)
    options = plan.options
    layers = _layer_plans(plan, steps)
    return sources, Manifest(
        name,
        digest,
        plan.board,
        options.cores,
        options.preload,
        memory,
        layers,
        program,
        plan.bound.streaming,
        enrolment,
    )


def _spelled(address: Address) -> str:
    if isinstance(address.base, Region):
        base = "ARENA" if address.base is Region.SRAM else address.base.name
        return f"AT({base}, {address.offset})"
    return f"AT(CALLER + {address.base}, {address.offset})"


def _buffers(plan: Plan, kind: str, ports: tuple[Port, ...]) -> list[_Buffer]:
    return [
        _Buffer(
            kind if len(ports) == 1 else f"{kind}{number}",
            port,
            plan.bound.layouts[port.tensor],
            plan.bound.program.encoding(port),
        )
        for number, port in enumerate(ports)
    ]


def _layer_rows(plan: Plan, steps: Steps) -> list[_LayerRow]:
    bound, rows = plan.bound, []
    chains = zip(plan.allocation.schedule.chains, plan.allocation.scratch, strict=True)
    for chain, buffer in chains:
        scratch = Address(Region.SRAM, plan.activations_start(Region.SRAM) + buffer.offset)
        for index in chain.layers:
            layer, kernel = bound.program.layers[index], bound.kernels[index]
            block_bytes = len(kernel.constants) // kernel.blocks
            streamed = plan.options.preload and plan.placement.regions[index] is not Region.SRAM
            batch = min(batch_blocks(block_bytes), kernel.blocks) if streamed else kernel.blocks
            staged = index in plan.staged_layers
            reaches = zip(layer.inputs, bound.reaches[index], strict=True)
            rows.append(
                _LayerRow(
                    name=layer.name,
                    function=plan.functions[index].name,
                    layout=bound.layouts[layer.output],
                    zero=bound.program.tensors[layer.output].encoding.zero,
                    constants=steps.constants[index],
                    scratch=scratch,
                    scratch_bytes=round_up(kernel.scratch_bytes),
                    staging=scratch + chain.scratch_bytes if staged else None,
                    streamed=streamed,
                    blocks=kernel.blocks,
                    block_bytes=block_bytes,
                    batch=batch,
                    fetch_ahead=fetch_ahead_bytes(
                        plan.board, batch * block_bytes * streamed, staged
                    ),
                    input_strides=[
                        reach.stride * bound.layouts[tensor].row_bytes if reach else 0
                        for tensor, reach in reaches
                    ],
                )
            )
    return rows


def _memory(plan: Plan) -> Memory:
    return Memory(
        arena_bytes=plan.size(Region.SRAM),
        sram_bytes=plan.sram_bytes,
        psram_bytes=plan.size(Region.PSRAM),
        flash_bytes=len(plan.blob) + plan.code_bytes,
    )


def _layer_plans(plan: Plan, steps: Steps) -> tuple[LayerPlan, ...]:
    bound, chains, plans = plan.bound, plan.allocation.schedule.chains, []
    for chain, scratch in zip(chains, plan.allocation.scratch, strict=True):
        for index in chain.layers:
            layer = bound.program.layers[index]
            layout, buffer = bound.layouts[layer.output], plan.buffers.get(layer.output)
            live = [chains[number] for number in buffer.chains] if buffer else [chain]
            plans.append(
                LayerPlan(
                    kernel=bound.kernels[index].label,
                    macs=layer.arithmetic.macs(layout.shape),
                    constant_bytes=bound.payload_bytes(index) * (plan.owner(index) == index),
                    constants_in=plan.placement.regions[index].value,
                    layout=layout,
                    output_in=buffer.region.value if buffer else "caller",
                    output_offset=steps.buffers[layer.output].offset,
                    output_bytes=buffer.size if buffer else layout.row_bytes,
                    live_layers=(live[0].layers[0], live[-1].layers[-1]),
                    sram_bytes=chain.sram_bytes - chain.scratch_bytes + scratch.size,
                )
            )
    return tuple(plans)
