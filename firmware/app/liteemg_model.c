#include "liteemg_model.h"

#include <string.h>

#include "hil_frame.h"

#define PUSHED_AT_ONCE 32

static int32_t stored(const liteemg_tensor *tensor, uint32_t index) {
    return tensor->bits == 16 ? ((int16_t *)tensor->data)[index] : ((int8_t *)tensor->data)[index];
}

/* As in codegen/emit_application.py. */
static float noise(uint32_t index) {
    uint32_t mixed = index * 2654435761u;
    mixed = (mixed ^ mixed >> 15) * 2246822519u;
    return (float)((int32_t)(mixed >> 25) - 64);
}

liteemg_app_health liteemg_model_start(const liteemg_model *model) {
    const liteemg_tensor *input = &model->input;
    if (!model->init)
        return LITEEMG_APP_READY;
    if (hil_frame_crc(model->weights, model->weight_bytes) != model->weight_crc)
        return LITEEMG_APP_BAD_WEIGHTS;

    float step = input->bits == 8 ? input->scale : input->bits == 16 ? 64 * input->scale : 1.f / 64;
    for (uint32_t index = 0; index < input->size; index++)
        liteemg_store(input, index, noise(index) * step);
    if (model->init(&model->context) != LITEEMG_OK || model->run(&model->context) != LITEEMG_OK)
        return LITEEMG_APP_MODEL_FAILED;
    for (uint32_t index = 0; index < input->size; index++)
        liteemg_store(input, index, 0);

    uint32_t error = 0;
    const int16_t *expected = model->answer;
    for (uint32_t index = 0; index < model->output.size; index += model->answer_stride) {
        int32_t difference = stored(&model->output, index) - *expected++;
        error += (uint32_t)(difference < 0 ? -difference : difference);
    }
    return error <= model->allowed_error ? LITEEMG_APP_READY : LITEEMG_APP_BAD_ANSWER;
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
