"""However a model is cut into strips, placed or shared between cores, it gives the same bytes."""

import re

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from liteemg.codegen.boards import board_names, load_board
from liteemg.common.errors import InputError
from liteemg.hil.harness import build_for_simulator
from support.checking import build_model, check_model
from support.models import Net

NO_PSRAM = next(name for name in board_names() if not load_board(name).psram_bytes)


def residual_network(seed, rows=61, columns=18):
    random, net = np.random.default_rng(seed), Net()

    def conv(x, outputs, inputs, size, **attributes):
        weights = random.normal(size=(outputs, inputs, size, size)) / np.sqrt(inputs) / size
        return net.op("Conv", x, weights, **attributes)

    def same(x, channels):
        size, dilation = random.choice([1, 3, 5]), int(random.integers(1, 3))
        total = int((size - 1) * dilation)
        top, left = random.integers(0, total + 1, 2).tolist()
        pads = [top, left, total - top, total - left]
        return conv(x, channels, 1, size, group=channels, pads=pads, dilations=[dilation] * 2)

    x = net.op("Relu", conv(net.input(1, 3, rows, columns), 24, 3, 3, pads=[seed % 4, 1, 4, 1]))
    for stride in (2, 3):
        branch = conv(net.op("Relu", same(conv(x, 40, 24, 1), 40)), 24, 40, 1)
        x = conv(net.op("Add", x, branch), 24, 24, seed % 3 + 1, strides=[stride, 1])
    return net.model(net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))


def heavy_network():
    """Its weights are larger than the budget and the cache, and so are two of their blocks."""
    random, net = np.random.default_rng(0), Net()
    x = net.op("MatMul", net.input(1, 24, 64), random.normal(size=(64, 2000)))
    return net.model(net.op("MatMul", net.op("Gelu", x), random.normal(size=(2000, 96))))


def least_kilobytes(model, tmp_path, **options):
    with pytest.raises(InputError, match="pass --sram") as refusal:
        build_model(model, tmp_path, sram_kb=0.1, **options)
    return int(re.search(r"needs (\d+) KB", str(refusal.value))[1])


def in_strips(build):
    plans = build.manifest.layers
    return [p for p in plans if p.output_bytes < p.layout.shape.rows * p.layout.row_bytes]


@pytest.mark.parametrize("seed", range(6))
def test_the_size_that_a_refusal_names_is_enough(tmp_path, seed):
    model, options = residual_network(seed), {"board": NO_PSRAM, "cores": 1 + seed % 2}
    needed = least_kilobytes(model, tmp_path, **options)
    budget = needed * (1 + seed // 3)
    build = check_model(model, tmp_path, sram_kb=budget, min_sqnr_db=20, **options)
    assert build.manifest.memory.sram_bytes <= budget * 1024
    assert build.manifest.memory.psram_bytes == 0
    assert in_strips(build)


@pytest.mark.parametrize(("pool", "order"), [(8, 1), (8, -1), (2, 1)])
def test_branches_that_do_not_rejoin_share_a_line_buffer(tmp_path, pool, order):
    random, net = np.random.default_rng(0), Net()
    trunk = net.op("Conv", net.input(1, 2, 256, 16), random.normal(size=(32, 2, 1, 1)))

    def pooled():
        return net.op("AveragePool", trunk, kernel_shape=[pool, 16], strides=[pool, 16])

    def convolved():
        weights = random.normal(size=(4, 32, 11, 16))
        return net.op("Conv", trunk, weights, strides=[8, 16], pads=[2, 0, 1, 0])

    branches = [branch() for branch in (pooled, convolved)[::order]]
    flat = net.op("Concat", *(net.op("Flatten", each) for each in branches), axis=1)
    size = 32 * 256 // pool + 4 * 32
    model = net.model(net.op("MatMul", flat, random.normal(size=(size, 3))))
    # The trunk alone has 128 KB.
    build = check_model(model, tmp_path, board=NO_PSRAM, sram_kb=48, min_sqnr_db=20)
    assert in_strips(build)


def test_activations_go_to_psram_only_when_they_must(tmp_path):
    model = residual_network(1)
    roomy, _ = build_model(model, tmp_path)
    tight = check_model(model, tmp_path, sram_kb=6, min_sqnr_db=20)
    assert all(plan.output_in != "psram" for plan in roomy.manifest.layers)
    assert any(plan.output_in == "psram" for plan in tight.manifest.layers)
    assert tight.manifest.memory.sram_bytes <= 6 * 1024

    sample = np.random.default_rng(0).normal(size=(2, 1, 3, 61, 18))
    assert np.array_equal(roomy.manifest.program.run(sample), tight.manifest.program.run(sample))


@pytest.mark.parametrize("options", [{}, {"cores": 2}, {"preload": False}, {"board": NO_PSRAM}])
def test_weights_behind_the_cache(tmp_path, options):
    build = check_model(heavy_network(), tmp_path, sram_kb=100, min_sqnr_db=25, **options)
    assert {plan.constants_in for plan in build.manifest.layers} & {"psram", "flash"}
    code = (build.source_folder / "model.c").read_text()
    assert ("Cache_Start_DCache_Preload" in code) == options.get("preload", True)


def test_weights_take_seven_bits_when_eight_leave_too_little_flash(tmp_path):
    model, options = heavy_network(), {"board": "n8r8", "sram_kb": 64}
    plain, _ = build_model(model, tmp_path, **options)
    room_kb = plain.manifest.memory.flash_bytes * 93 // 100 // 1024
    packed = check_model(
        model, tmp_path, min_sqnr_db=25, flash_reserve_kb=8192 - room_kb, **options
    )
    assert (packed.source_folder / "model_weights.bin").stat().st_size <= room_kb * 1024
    with pytest.raises(InputError, match=r"take \d+ KB of flash.*8,192 KB, of which 8,000 KB"):
        build_model(model, tmp_path, flash_reserve_kb=8000, **options)


def test_steps_share_their_weights_outside_sram_too(tmp_path):
    random, net = np.random.default_rng(0), Net()
    weights = random.normal(size=(1, 64, 8)) / 3, random.normal(size=(1, 64, 64)) / 12
    model = net.model(net.op("RNN", net.input(20, 1, 8), *weights, hidden_size=64))
    build = check_model(model, tmp_path, sram_kb=8)
    assert (build.source_folder / "model_weights.bin").stat().st_size < 3 * 2 * weights[1].size


@pytest.mark.parametrize("options", [{}, {"cores": 2}, {"cores": 2, "hop": 12}])
def test_the_linker_uses_no_more_sram_than_the_plan_says(tmp_path, options):
    build, _ = build_model(residual_network(2), tmp_path, sram_kb=200, **options)
    with build_for_simulator(build, tmp_path).open("rb") as file:
        symbols = list(ELFFile(file).get_section_by_name(".symtab").iter_symbols())
    engine = (build.source_folder / "model.c").read_text()
    hot = set(re.findall(r"HOT_\w+ [\w *]+?(\w+)[\[(]", engine))
    ours = [s for s in symbols if s.name in hot or s.name.startswith("model_")]
    internal = [s for s in ours if s["st_value"] >> 24 in (0x3F, 0x40)]
    memory = build.manifest.memory
    assert 0 < sum(s["st_size"] for s in internal) <= memory.sram_bytes - memory.arena_bytes


def test_activations_leave_the_reserve_of_psram(tmp_path):
    model, options = residual_network(1), {"sram_kb": 6, "psram_reserve_kb": 8192 - 20}
    with pytest.raises(InputError, match=r"pass --sram \d+ or more, or .* --psram-reserve"):
        build_model(model, tmp_path, **options)
    options["sram_kb"] = least_kilobytes(model, tmp_path, psram_reserve_kb=8192 - 20)
    assert build_model(model, tmp_path, **options)[0].manifest.memory.psram_bytes <= 20 * 1024


def test_the_table_of_steps_counts_against_the_flash(tmp_path):
    model = residual_network(1, rows=400)
    options = {"board": NO_PSRAM, "weight_bits": 8}
    build, _ = build_model(model, tmp_path, **options)
    left_kb = build.manifest.memory.flash_bytes // 1024 - 1
    assert left_kb * 1024 > (build.source_folder / "model_weights.bin").stat().st_size
    with pytest.raises(InputError, match="KB of flash, and the code"):
        build_model(model, tmp_path, flash_reserve_kb=8192 - left_kb, **options)


def test_a_refusal_never_asks_for_more_sram_than_the_chip_has(tmp_path):
    net = Net()
    model = net.model(net.op("Softmax", net.op("Tanh", net.input(1, 200, 2000)), axis=1))
    samples = [np.ones((1, 1, 200, 2000), np.float32)]
    with pytest.raises(InputError, match=r"can spare 320, so use a smaller input.*--board"):
        build_model(model, tmp_path, samples, board=NO_PSRAM)


@pytest.mark.parametrize(("channels", "is_small"), [(16, True), (128, False)])
def test_without_a_budget_a_model_stays_within_40_kb_only_if_that_is_cheap(
    tmp_path, channels, is_small
):
    random, net = np.random.default_rng(0), Net()
    x = net.input(1, channels, 20000 // channels // 20, 20)
    for _ in range(3):
        weights = random.normal(size=(channels, channels, 3, 3)) / channels**0.5 / 3
        x = net.op("Relu", net.op("Conv", x, weights, pads=[1] * 4))
    model = net.model(net.op("GlobalAveragePool", x))
    default, given = (
        build_model(model, tmp_path, sram_kb=kb)[0].manifest.memory for kb in (None, 250)
    )
    assert given.sram_bytes > 40 * 1024
    assert default.sram_bytes <= 40 * 1024 if is_small else default == given
