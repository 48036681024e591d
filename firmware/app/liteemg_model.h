/* The application's view of a compiled model. liteemg_app_config.c defines those of a build. */
#ifndef LITEEMG_MODEL_VIEW_H
#define LITEEMG_MODEL_VIEW_H

#include "liteemg.h"
#include "liteemg_app.h"

typedef struct {
    void *data;
    uint32_t size, bits;
    float scale;
    int32_t zero;
} liteemg_tensor;

typedef struct {
    liteemg_context context;
    liteemg_tensor input, output;
    bool gives_probabilities; /* and not logits */

    /* All are NULL if the model is not on the device, and the last two if it has no hop. */
    liteemg_status (*init)(const liteemg_context *context);
    liteemg_status (*run)(const liteemg_context *context);
    liteemg_status (*reset)(const liteemg_context *context);
    liteemg_status (*push)(const liteemg_context *context, const void *samples, uint32_t count,
                           uint32_t *decisions);

    /* A whole model can stop at the cut. Half a model has its tokens as its output. */
    liteemg_status (*run_to_cut)(const liteemg_context *context);
    const void *tokens;

    const uint8_t *weights;
    uint32_t weight_bytes, weight_crc;
    const int16_t *answer; /* every `answer_stride`th output for a window of noise */
    uint32_t answer_stride, allowed_error;
} liteemg_model;

extern liteemg_model liteemg_main_model, liteemg_gate_model;

static inline void liteemg_store(const liteemg_tensor *tensor, uint32_t index, float real) {
    if (tensor->bits == 32)
        ((float *)tensor->data)[index] = real;
    else if (tensor->bits == 16)
        ((int16_t *)tensor->data)[index] =
            (int16_t)liteemg_quantise(real, tensor->scale, 0, INT16_MAX);
    else
        ((int8_t *)tensor->data)[index] =
            (int8_t)liteemg_quantise(real, tensor->scale, tensor->zero, INT8_MAX);
}

/* Checks the weights, initialises the model, checks its known answer, and clears its input. */
liteemg_app_health liteemg_model_start(const liteemg_model *model);

/* Gives a stream the samples from `first` to before `end` of the input's rows. Returns false
 * unless that worked, and made a decision just if `end` is the window's. */
bool liteemg_model_push(const liteemg_model *model, uint32_t first, uint32_t end);

/* A probability for each output. */
void liteemg_model_probabilities(const liteemg_model *model, float *probabilities);

#endif
