/* Runs emx-onnx-cgen's model once, from cold caches. It reads the input, and writes the cycles, the
 * heap's size and the output. */
#include "sim.h"

/* One function for each node, or clang's frame for the whole model grows past what it can address.
 */
#define EMX_NODE_FN static __attribute__((noinline))
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#include "model.c"

static _Alignas(16) uint8_t input[112 << 10], output[4 << 10];
static _Alignas(16) uint8_t sram[250 << 10]; /* our own default budget */
static _Alignas(16) uint8_t psram[7 << 20] __attribute__((section(".ext_ram.bss")));
static size_t sram_used, psram_used;

/* SRAM while it lasts. The model frees nothing until it ends. */
void *malloc(size_t size) {
    size = (size + 3) & ~3u;
    if (sram_used + size <= sizeof sram) {
        sram_used += size;
        return sram + sram_used - size;
    }
    psram_used += size;
    if (psram_used > sizeof psram) {
        sim_exit(1);
    }
    return psram + psram_used - size;
}

int main(void) {
    size_t received = 0, count;
    while ((count = sim_read(input + received, sizeof input - received))) {
        received += count;
    }
    sim_flush_caches();
    uint64_t start = sim_cycles();
    model((void *)input, (void *)output);
    uint64_t costs[] = {sim_cycles() - start, sram_used + psram_used};
    sim_write(costs, sizeof costs);
    sim_write(output, sizeof output);
    return 0;
}
