#include "liteemg_signal.h"

#include <string.h>

LITEEMG_APP_LARGE int16_t liteemg_ring[LITEEMG_APP_RING_FRAMES][LITEEMG_APP_CHANNELS];

/* Rows are filtered a group at a time, in registers, which hides the FPU's latency. */
#define GROUP LITEEMG_APP_GROUP
#define EACH_OF_GROUP _Pragma("GCC unroll 8") for (uint32_t each = 0; each < GROUP; each++)

static void take_frame(liteemg_conditioner *signal) {
    const int16_t *frame = liteemg_ring[signal->place];
    const liteemg_row *rows = signal->rows;
    liteemg_row_state *states = signal->states;
    uint32_t span = signal->taps * GROUP;
    signal->place = liteemg_ring_after(signal->place, 1);
    signal->newest = (signal->newest ? signal->newest : span) - GROUP;
    if (!signal->started && signal->sections) /* or an electrode's offset would ring for a while */
        for (uint32_t row = 0; row < signal->row_count; row++)
            states[row].offset = frame[rows[row].source];
    signal->started = true;

    float *slot = signal->history + signal->newest;
    for (uint32_t row = 0; row < signal->row_count; row += GROUP, slot += 2 * span) {
        float x[GROUP];
        EACH_OF_GROUP x[each] = frame[rows[row + each].source] - states[row + each].offset;
        EACH_OF_GROUP slot[each] = slot[span + each] = x[each];
    }
}

static inline void biquad(const float *section, uint32_t number, liteemg_row_state *states,
                          float *x) {
    float y[GROUP], next[GROUP];
    EACH_OF_GROUP y[each] = __builtin_fmaf(section[0], x[each], states[each].delays[number][0]);
    EACH_OF_GROUP next[each] = __builtin_fmaf(section[1], x[each], states[each].delays[number][1]);
    EACH_OF_GROUP x[each] *= section[2];
    EACH_OF_GROUP next[each] = __builtin_fmaf(section[3], y[each], next[each]);
    EACH_OF_GROUP x[each] = __builtin_fmaf(section[4], y[each], x[each]);
    EACH_OF_GROUP states[each].delays[number][0] = next[each];
    EACH_OF_GROUP states[each].delays[number][1] = x[each];
    EACH_OF_GROUP x[each] = y[each];
}

static inline void keep(const liteemg_conditioner *signal, uint32_t row, const float *x) {
    float scaled[GROUP];
    const liteemg_row *rows = signal->rows + row;
    EACH_OF_GROUP scaled[each] = __builtin_fmaf(x[each], rows[each].gain, rows[each].bias);
    uint32_t index = row * signal->length + (uint32_t)signal->filled;
    uint32_t count = signal->row_count - row < GROUP ? signal->row_count - row : GROUP;
    if (signal->window->bits == 32 && count == GROUP) {
        float *window = (float *)signal->window->data + index;
        EACH_OF_GROUP window[each * signal->length] = scaled[each];
    } else {
        for (uint32_t each = 0; each < count; each++, index += signal->length)
            liteemg_store(signal->window, index, scaled[each]);
    }
}

static void make_sample(liteemg_conditioner *signal) {
    const liteemg_phase *phase = signal->phases + signal->phase;
    for (uint32_t row = 0; row < signal->row_count; row += GROUP) {
        const float *frames =
            signal->history + row * 2 * signal->taps + signal->newest + phase->skipped * GROUP;
        float x[GROUP] = {0};
        for (const float *tap = phase->first; tap != phase->end; tap++, frames += GROUP)
            EACH_OF_GROUP x[each] = __builtin_fmaf(*tap, frames[each], x[each]);
        for (uint32_t number = 0; signal->sections && number < LITEEMG_APP_SECTIONS; number++)
            biquad(signal->sections[number], number, signal->states + row, x);
        if (signal->window->data && signal->filled >= 0)
            keep(signal, row, x);
    }
    signal->filled++;
}

uint32_t liteemg_condition(liteemg_conditioner *signal, uint32_t end, uint32_t most) {
    for (uint32_t made = 0; made < most; made++) {
        for (; signal->phase >= signal->up; signal->phase -= signal->up) {
            if (signal->place == end)
                return made;
            take_frame(signal);
        }
        make_sample(signal);
        signal->phase += signal->down;
    }
    return most;
}

uint32_t liteemg_frames_for(const liteemg_conditioner *signal, uint32_t samples) {
    return (signal->phase + (samples - 1) * signal->down) / signal->up;
}

uint32_t liteemg_samples_from(const liteemg_conditioner *signal, uint32_t frames) {
    uint32_t reach = (frames + 1) * signal->up;
    return reach > signal->phase ? (reach - signal->phase - 1) / signal->down + 1 : 0;
}

void liteemg_slide(liteemg_conditioner *signal, uint32_t samples) {
    uint8_t *window = signal->window->data;
    uint32_t item = signal->window->bits / 8;
    /* What each row takes from the start of the next is about to be written over. */
    if (window && samples < signal->length)
        memmove(window, window + samples * item,
                (signal->row_count * signal->length - samples) * item);
    signal->filled = (int32_t)signal->length - (int32_t)samples;
}

static struct {
    int32_t lowest, highest;
    uint32_t clipped;
    uint32_t dead_for, clipping_for; /* checks, until the fault has left the window */
} electrodes[LITEEMG_APP_CHANNELS];
static uint32_t checked_frames;

static uint32_t hold(uint32_t left, bool faulty) {
    return faulty ? LITEEMG_APP_WINDOW_CHECKS : left - (left > 0);
}

void liteemg_check_electrodes(uint32_t place, uint32_t frames) {
    for (; frames--; place = liteemg_ring_after(place, 1)) {
        for (uint32_t channel = 0; channel < LITEEMG_APP_CHANNELS; channel++) {
            int32_t count = liteemg_ring[place][channel];
            if (!checked_frames || count < electrodes[channel].lowest)
                electrodes[channel].lowest = count;
            if (!checked_frames || count > electrodes[channel].highest)
                electrodes[channel].highest = count;
            if (count <= LITEEMG_APP_LOWEST || count >= LITEEMG_APP_HIGHEST)
                electrodes[channel].clipped++;
        }
        if (++checked_frames < LITEEMG_APP_CHECK_FRAMES)
            continue;
        checked_frames = 0;
        for (uint32_t channel = 0; channel < LITEEMG_APP_CHANNELS; channel++) {
            int32_t span = electrodes[channel].highest - electrodes[channel].lowest;
            bool dead = span <= liteemg_dead_spans[channel];
            bool clipping = electrodes[channel].clipped > LITEEMG_APP_MOST_CLIPPED;
            electrodes[channel].dead_for = hold(electrodes[channel].dead_for, dead);
            electrodes[channel].clipping_for = hold(electrodes[channel].clipping_for, clipping);
            electrodes[channel].clipped = 0;
        }
    }
}

void liteemg_report_electrodes(liteemg_decision *decision) {
    for (uint32_t channel = 0; channel < LITEEMG_APP_CHANNELS; channel++) {
        uint32_t bit = LITEEMG_APP_WATCHED & 1u << channel;
        decision->dead |= electrodes[channel].dead_for ? bit : 0;
        decision->clipping |= electrodes[channel].clipping_for ? bit : 0;
    }
}
