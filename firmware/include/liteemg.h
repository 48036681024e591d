/* What every model compiled by liteemg shares. Yours to ship under any licence. */
#ifndef LITEEMG_H
#define LITEEMG_H

#include <stdint.h>

#define LITEEMG_ALIGNED __attribute__((aligned(16)))

typedef enum {
    LITEEMG_OK = 0,
    LITEEMG_BAD_POINTER,    /* a buffer is missing, or not on a 16-byte boundary */
    LITEEMG_NO_SECOND_CORE, /* a build for two cores was given no way to use the second */
    LITEEMG_NOT_INITIALISED /* the arena was not prepared by this model's init function */
} liteemg_status;

/* All the state of a model. Fields that a model does not need may be left zero. */
typedef struct {
    void *arena; /* NAME_ARENA_BYTES of internal SRAM, on a 16-byte boundary */
    void *psram; /* NAME_PSRAM_BYTES of PSRAM, on a 16-byte boundary */

    /* For two cores: begin work(argument) on the other core, and wait until it has returned. */
    void (*start_second_core)(void *user, void (*work)(void *), void *argument);
    void (*join_second_core)(void *user);

    /* Optional. Called when a layer has written `bytes` of its output, `offset` bytes from the
     * first element. A layer that runs a few rows at a time calls it several times. */
    void (*observe)(void *user, uint32_t layer, const void *data, uint32_t offset, uint32_t bytes);

    void *user; /* passed to the functions above */

    /* Optional. If not 0, only so many layers run, and `observe` takes what the last one gives.
     * The others' part of a stream goes stale, so call NAME_reset before they run again. */
    uint32_t only_layers;
} liteemg_context;

/* The nearest of -highest - 1 to highest; a tie goes to the even step, as in ONNX. */
static inline int32_t liteemg_quantise(float real, float scale, int32_t zero, int32_t highest) {
    float steps = real / scale;
    steps = steps > 65536.0f ? 65536.0f : steps > -65536.0f ? steps : -65536.0f;
    int32_t whole = (int32_t)steps;
    float rest = steps - (float)whole;
    whole += (rest > 0.5f || (rest == 0.5f && whole % 2)) -
             (rest < -0.5f || (rest == -0.5f && whole % 2));
    whole += zero;
    return whole > highest ? highest : whole < -highest - 1 ? -highest - 1 : whole;
}

#endif
