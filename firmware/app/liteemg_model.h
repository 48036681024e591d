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

/* A layer's output, as the context's observer meets it. */
typedef struct {
    uint32_t rows, columns, channels;
    uint32_t row_bytes, pixel_bytes, item_bytes;
    const int16_t *probes; /* of a float stage: some of its outputs for a window of noise */
    int32_t tolerance;
} liteemg_layer;

typedef struct {
    liteemg_context context;
    const liteemg_layer *layers;
    liteemg_tensor input, output;
    bool gives_probabilities; /* and not logits */

    /* All are NULL if the model is not on the device, and the last two if it has no hop. */
    liteemg_status (*init)(const liteemg_context *context);
    liteemg_status (*run)(const liteemg_context *context);
    liteemg_status (*reset)(const liteemg_context *context);
    liteemg_status (*push)(const liteemg_context *context, const void *samples, uint32_t count,
                           uint32_t *decisions);

    /* Half a model has its tokens as its output. A whole one can stop after `layers_to_cut`, and
     * in a stream its tokens then move by `token_slide_bytes` in a hop. */
    void *tokens;
    uint32_t layers_to_cut, token_slide_bytes;

    const uint8_t *weights;
    uint32_t weight_bytes, weight_crc;
    uint32_t answer; /* the checksum of every layer's output for a window of noise */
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

/* Makes a whole model stop at the cut and keep its tokens, or run to its end again. A stream must
 * then be reset. */
void liteemg_model_stop_at_cut(liteemg_model *model, bool stop);

/* Moves the tokens that are kept on by a hop, since a stream computes only the new ones. */
void liteemg_model_slide_tokens(const liteemg_model *model);

/* Gives a stream the samples from `first` to before `end` of the input's rows. Returns false
 * unless that worked, and made a decision just if `end` is the window's. */
bool liteemg_model_push(const liteemg_model *model, uint32_t first, uint32_t end);

/* A probability for each output. */
void liteemg_model_probabilities(const liteemg_model *model, float *probabilities);

#endif
