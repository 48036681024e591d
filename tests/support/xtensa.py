"""Build and run small programs on the simulated ESP32-S3."""

from liteemg.codegen.boards import load_board
from liteemg.hil.sim import run_program
from liteemg.hil.xtensa.toolchain import build_elf

BOARD = load_board("n16r8")

C_PRELUDE = """
#include <math.h>
#include <stdint.h>
#include <string.h>
#include "sim.h"
#define PSRAM __attribute__((section(".ext_ram.bss"), aligned(64)))
#define IRAM __attribute__((section(".iram1.test"), noinline))
#define ALIGNED __attribute__((aligned(64)))
#define SEND(value) do { __typeof__(value) sent = value; sim_write(&sent, sizeof sent); } while (0)
"""


def function(name, body, section=".iram1"):
    """An assembly function whose body starts on a fetch word."""
    return f"""
        .section {section}, "ax", @progbits
        .global {name}
        .balign 4
    {name}:
        entry a1, 48
        nop
        nop.n
        {body}
        retw.n
    """


def build(folder, c=None, assembly=None, board=BOARD, **options):
    sources = []
    for name, text in (("program.c", c and C_PRELUDE + c), ("routines.S", assembly)):
        if text:
            sources.append(folder / name)
            sources[-1].write_text(text)
    elf = folder / "program.elf"
    build_elf(sources, elf, board, **options)
    return elf


def run(folder, c=None, assembly=None, board=BOARD, **options):
    return run_program(build(folder, c, assembly, board), board, **options)
