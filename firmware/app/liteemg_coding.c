#include "liteemg_coding.h"

typedef struct {
    uint8_t *next;
    uint32_t bits, count;
} writer_t;

/* `width` may be any size, but `value` has 16 bits at most. */
static inline void put(writer_t *writer, uint32_t value, uint32_t width) {
    writer->bits |= value << writer->count;
    for (writer->count += width; writer->count >= 8; writer->count -= 8) {
        *writer->next++ = (uint8_t)writer->bits;
        writer->bits >>= 8;
    }
}

uint8_t *liteemg_code(uint8_t *block, const int16_t *counts, uint32_t size) {
    static uint16_t steps[LITEEMG_BLOCK_COUNTS];
    uint32_t step_count = size - 1, sum = 0, k = 0;
    for (uint32_t index = 0; index < step_count; index++) {
        uint32_t step = (uint32_t)(counts[index + 1] - counts[index]);
        sum += steps[index] = (uint16_t)(step << 1 ^ (step & 0x8000 ? 0xffff : 0));
    }
    while (step_count << (k + 1) < sum)
        k++;
    if (step_count * (k + 1) + (sum >> k) >= step_count * 16) /* the most that this k can take */
        k = 16;

    writer_t writer = {block, 0, 0};
    put(&writer, k, 8);
    put(&writer, (uint16_t)counts[0], 16);
    for (uint32_t index = 0; index < step_count; index++)
        put(&writer, steps[index] & ((1u << k) - 1), k);
    for (uint32_t index = 0; k < 16 && index < step_count; index++) {
        put(&writer, 0, (uint32_t)steps[index] >> k);
        put(&writer, 1, 1);
    }
    put(&writer, 0, 7);
    return writer.next;
}
