"""Every timing parameter of the simulator, each with its source.

TRM is the ESP32-S3 Technical Reference Manual. "Ladders" are the measurements of single
instructions and cache lines, on a rev 0.2 board at 240 MHz, that the esp32sim project publishes.
"Unknown" marks a cost for which no measurement was found; its value errs on the slow side.
"""

from liteemg.codegen.boards import Board

# The pipeline stage in which an operand is read or written, by the names in the instruction table.
# A reader issues at least (write stage - read stage + 1) cycles after the writer.
STAGES = {
    "early": 1,  # TRM 1.7: the execute stage
    "late": 2,  # TRM 1.7: the memory stage, for loads, vector products and accumulation
    "multiply": 2,  # scheduler notes that Cadence's compiler left in ESP-DSP and ESP-NN
    "special": 2,  # unknown: rsr, rur and wur
    "float": 5,  # ladders: add.s, mul.s and madd.s take 4 cycles, and read in stage 2
    "float_store": 2,  # ESP-DSP: its biquad and FFT store a result 4 cycles after it starts
    "to_integer": 4,  # unknown: 4 cycles, as float arithmetic
    "float_move": 3,  # unknown: moves and comparisons in the FPU
}

# Whole costs in cycles, the instruction's own issue included.
CYCLES = {
    # TRM 1.7.3 and ladders: a taken branch, jump, call or return. The ladders' 6 for jx includes
    # an l32r and the wait for it, and their 5 for `loop` includes a nop and a j.
    "jump": 3,
    "first_loop_back": 1,  # ESP-DSP: its FFTs take this much more for a loop that repeats
    "split_target": 1,  # ladders: added if a jump or a loop lands across a 4-byte fetch word
    "window_spill": 18,  # ladders: an overflow and its underflow take 35 together
    "window_fill": 17,
    "literal": 2,  # ladders give 1 to 2 for l32r
    "divide": 18,  # depends on the operands; the slowest figure reported (ladders give 4 to 5)
    "compare_and_swap": 6,  # ladders: s32c1i
    "isync": 7,  # ladders give 6 to 7
    "unaligned": 4,  # unknown: added to a scalar access that is not aligned
    "preload_start": 100,  # unknown: the ROM function's register accesses
    "preload_poll": 30,  # unknown: the same for its Done and End
}

# Cycles by which one core may run ahead of the other before they swap.
CORE_SKEW = 16


def cache_timing(board: Board) -> dict[str, int]:
    """The caches' shapes and costs. The ladders' costs are scaled to the board's line costs."""
    code_line = board.flash_line_cycles * (32 + 9) / (board.dcache_line_bytes + 9)
    clock = board.cpu_mhz / 240
    costs = {
        "dcache_bytes": board.dcache_bytes,
        "dcache_line_bytes": board.dcache_line_bytes,
        "dcache_ways": 4,  # the ROM ignores ESP-IDF's choice of 8
        "icache_bytes": board.icache_bytes,
        "icache_ways": 8,  # ESP-IDF's default, as are its 32-byte lines
        "flash_line_cycles": board.flash_line_cycles,  # ladders: 473 for 64 bytes
        "psram_line_cycles": board.psram_line_cycles,  # ladders: 170 for 64 bytes
        "code_line_cycles": code_line,  # ladders: 266, so a command costs as much as 9 bytes
        "write_back_cycles": board.psram_line_cycles * 160 / 170,  # ladders: about 160
        # Ladders: a lone miss ends when its first word arrives, before the line is complete.
        "flash_first_cycles": min(115 * clock, board.flash_line_cycles),
        "psram_first_cycles": min(82 * clock, board.psram_line_cycles),
        "code_first_cycles": code_line * 204 / 266,
    }
    return {name: round(value) for name, value in costs.items()}
