#include "liteemg_model.h"

#include <string.h>

#include "hil_frame.h"

#define PUSHED_AT_ONCE 32

static int32_t stored(const liteemg_tensor *tensor, uint32_t index) {
    return tensor->bits == 16 ? ((int16_t *)tensor->data)[index] : ((int8_t *)tensor->data)[index];
}

/* Calls `visit` for each pixel that an observer is given. They are numbered row by row. */
static void each_pixel(void (*visit)(void *user, uint32_t layer, uint32_t number, uint8_t *pixel),
                       void *user, const liteemg_layer *layers, uint32_t index, const void *data,
                       uint32_t offset, uint32_t bytes) {
    const liteemg_layer *layer = &layers[index];
    uint32_t number = offset / layer->row_bytes * layer->columns;
    for (uint32_t row = 0; row < bytes; row += layer->row_bytes)
        for (uint32_t column = 0; column < layer->columns; column++)
            visit(user, index, number++, (uint8_t *)data + row + column * layer->pixel_bytes);
}

/* The known-answer test, which codegen/known_answer.py describes. */
typedef struct {
    const liteemg_layer *layers;
    uint32_t checksum;
    bool strayed;
} test_t;

static uint32_t mixed(uint32_t number) {
    number *= 2654435761u;
    return (number ^ number >> 15) * 2246822519u;
}

/* Returns whether it was within the tolerance. */
static bool probe_and_replace(const liteemg_layer *layer, uint32_t element, uint8_t *item) {
    uint32_t places = layer->columns * layer->channels;
    uint32_t row = element / places, place = element % places, probe = row > place ? row : place;
    int32_t found = layer->item_bytes == 2 ? *(int16_t *)item : *(int8_t *)item;
    int32_t error = found - layer->probes[probe];
    bool is_probed = probe % layer->rows == row && probe % places == place;

    int16_t other = layer->probes[mixed(element) % (layer->rows > places ? layer->rows : places)];
    if (layer->item_bytes == 2)
        *(int16_t *)item = other;
    else
        *(int8_t *)item = (int8_t)other;
    return !is_probed || (error <= layer->tolerance && -error <= layer->tolerance);
}

static void test_pixel(void *user, uint32_t index, uint32_t number, uint8_t *pixel) {
    test_t *test = user;
    const liteemg_layer *layer = &test->layers[index];
    for (uint32_t channel = 0; layer->probes && channel < layer->channels; channel++)
        test->strayed |= !probe_and_replace(layer, number * layer->channels + channel,
                                            pixel + channel * layer->item_bytes);
    uint32_t bytes = layer->channels * layer->item_bytes, first = (index << 24) + number * bytes;
    uint32_t sum = 0;
    for (uint32_t byte = 0; byte < bytes; byte++)
        sum += (mixed(first + byte) | 1) * (pixel[byte] + 1u);
    test->checksum += sum;
}

static void test_layer(void *user, uint32_t index, const void *data, uint32_t offset,
                       uint32_t bytes) {
    each_pixel(test_pixel, user, ((test_t *)user)->layers, index, data, offset, bytes);
}

liteemg_app_health liteemg_model_start(const liteemg_model *model) {
    const liteemg_tensor *input = &model->input;
    if (!model->init)
        return LITEEMG_APP_READY;
    if (hil_frame_crc(model->weights, model->weight_bytes) != model->weight_crc)
        return LITEEMG_APP_BAD_WEIGHTS;

    float step = input->bits == 8 ? input->scale : input->bits == 16 ? 64 * input->scale : 1.f / 64;
    for (uint32_t index = 0; index < input->size; index++)
        liteemg_store(input, index, (float)((int32_t)(mixed(index) >> 25) - 64) * step);
    test_t test = {.layers = model->layers};
    liteemg_context tested = model->context;
    tested.observe = test_layer;
    tested.user = &test;
    if (model->init(&model->context) != LITEEMG_OK || model->run(&tested) != LITEEMG_OK)
        return LITEEMG_APP_MODEL_FAILED;
    for (uint32_t index = 0; index < input->size; index++)
        liteemg_store(input, index, 0);
    bool is_right = !test.strayed && test.checksum == model->answer;
    return is_right ? LITEEMG_APP_READY : LITEEMG_APP_BAD_ANSWER;
}

static void keep_pixel(void *user, uint32_t index, uint32_t number, uint8_t *pixel) {
    const liteemg_model *model = user;
    uint32_t bytes = model->layers[index].channels * model->layers[index].item_bytes;
    memcpy((uint8_t *)model->tokens + number * bytes, pixel, bytes);
}

static void keep_tokens(void *user, uint32_t index, const void *data, uint32_t offset,
                        uint32_t bytes) {
    const liteemg_model *model = user;
    if (index == model->layers_to_cut - 1)
        each_pixel(keep_pixel, user, model->layers, index, data, offset, bytes);
}

void liteemg_model_stop_at_cut(liteemg_model *model, bool stop) {
    model->context.only_layers = stop ? model->layers_to_cut : 0;
    model->context.observe = model->context.only_layers ? keep_tokens : NULL;
    model->context.user = model;
}

void liteemg_model_slide_tokens(const liteemg_model *model) {
    if (model->context.only_layers && model->token_slide_bytes)
        memmove(model->tokens, (uint8_t *)model->tokens + model->token_slide_bytes,
                LITEEMG_APP_TOKEN_BYTES - model->token_slide_bytes);
}

bool liteemg_model_push(const liteemg_model *model, uint32_t first, uint32_t end) {
    static liteemg_app_sample samples[PUSHED_AT_ONCE][LITEEMG_APP_ROWS];
    const liteemg_app_sample(*window)[LITEEMG_APP_WINDOW] = model->input.data;
    while (first < end) {
        uint32_t decisions, count = end - first < PUSHED_AT_ONCE ? end - first : PUSHED_AT_ONCE;
        for (uint32_t row = 0; row < LITEEMG_APP_ROWS; row++)
            for (uint32_t time = 0; time < count; time++)
                samples[time][row] = window[row][first + time];
        first += count;
        if (model->push(&model->context, samples, count, &decisions) != LITEEMG_OK ||
            decisions != (first == LITEEMG_APP_WINDOW))
            return false;
    }
    return true;
}

/* e^x for x <= 0, to about 1e-5 of the result, and the same on every target. */
static float exponential(float x) {
    x = (x < -32 ? -32 : x) / 128;
    float power = 1 + x * (1 + x * (1.f / 2 + x * (1.f / 6 + x * (1.f / 24 + x * (1.f / 120)))));
    for (int squarings = 0; squarings < 7; squarings++)
        power *= power;
    return power;
}

void liteemg_model_probabilities(const liteemg_model *model, float *probabilities) {
    const liteemg_tensor *output = &model->output;
    int32_t largest =
        output->size == 1 ? output->zero : INT16_MIN; /* a lone logit has a rival: 0 */
    for (uint32_t index = 0; index < output->size; index++) {
        probabilities[index] = output->scale * (float)(stored(output, index) - output->zero);
        largest = stored(output, index) > largest ? stored(output, index) : largest;
    }
    if (model->gives_probabilities)
        return;
    float top = output->scale * (float)(largest - output->zero);
    float sum = output->size == 1 ? exponential(-top) : 0;
    for (uint32_t index = 0; index < output->size; index++)
        sum += probabilities[index] = exponential(probabilities[index] - top);
    for (uint32_t index = 0; index < output->size; index++)
        probabilities[index] /= sum;
}
