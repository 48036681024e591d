/* The run-time's view of a compiled model. templates/harness/glue.c.j2 defines it for each build.
 */
#ifndef HIL_MODEL_H
#define HIL_MODEL_H

#include "hil_port.h"
#include "liteemg.h"

typedef struct {
    uint32_t *data;
    uint32_t words; /* not counting the guard that follows them */
} hil_buffer;

typedef struct {
    const char *digest;
    uint32_t inputs, outputs, layers, guard_words;
    const hil_buffer *buffers; /* the inputs, the outputs, the arena, and its part in PSRAM */
    hil_cycles *layer_cycles;
    liteemg_status (*init)(const liteemg_context *context);
    liteemg_status (*run)(const liteemg_context *context);
    /* NULL in a build without a hop. */
    liteemg_status (*reset)(const liteemg_context *context);
    liteemg_status (*push)(const liteemg_context *context, uint32_t count, uint32_t *decisions);
    uint32_t most_pushed;
    /* For firmware/replay and hil_enrol.c. Returns the size of its reply, or 0 to refuse. */
    size_t (*exchange)(const uint8_t *request, size_t size, uint8_t *reply);
} hil_model;

extern const hil_model hil_served_model;

#endif
