/* Codes whatever counts `hil` sends, block by block, so that it can check the round trip. */
#include "hil_model.h"
#include "hil_protocol.h"
#include "liteemg_coding.h"

#define MOST_COUNTS (HIL_CHUNK_BYTES / LITEEMG_MOST_BLOCK_BYTES * LITEEMG_BLOCK_COUNTS)

static size_t exchange(const uint8_t *request, size_t size, uint8_t *reply) {
    const int16_t *counts = (const void *)request;
    uint8_t *end = reply;
    for (size_t left = size / 2, taken; left && left <= MOST_COUNTS; left -= taken) {
        taken = left < LITEEMG_BLOCK_COUNTS ? left : LITEEMG_BLOCK_COUNTS;
        end = liteemg_code(end, counts, (uint32_t)taken);
        counts += taken;
    }
    return (size_t)(end - reply);
}

static liteemg_status nothing(const liteemg_context *unused) { return (void)unused, LITEEMG_OK; }

static const hil_buffer buffers[2];

const hil_model hil_served_model = {.digest = "liteemg_coding.c",
                                    .buffers = buffers,
                                    .init = nothing,
                                    .run = nothing,
                                    .exchange = exchange};
