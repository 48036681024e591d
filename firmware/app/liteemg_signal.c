#include "liteemg_signal.h"

#include <string.h>

LITEEMG_APP_LARGE int16_t liteemg_ring[LITEEMG_APP_RING_FRAMES][LITEEMG_APP_CHANNELS];

static void take_frame(liteemg_conditioner *signal) {
    const int16_t *frame = liteemg_ring[signal->place];
    uint32_t span = signal->taps * LITEEMG_GROUP;
    signal->place = liteemg_ring_after(signal->place, 1);
    signal->newest = (signal->newest ? signal->newest : span) - LITEEMG_GROUP;
    for (uint32_t row = 0; row < signal->row_count; row++) {
        float count = frame[signal->rows[row].source];
        if (!signal->started && signal->sections) /* or its offset would ring for a while */
            signal->states[row].offset = count;
        float *slot = signal->history + row / LITEEMG_GROUP * 2 * span + row % LITEEMG_GROUP;
        slot[signal->newest] = slot[signal->newest + span] = count - signal->states[row].offset;
    }
    signal->started = true;
}

static inline float biquad(const float *section, float *delays, float x) {
    float y = section[0] * x + delays[0];
    delays[0] = section[1] * x + delays[1] - section[3] * y;
    delays[1] = section[2] * x - section[4] * y;
    return y;
}

static inline void keep(const liteemg_conditioner *signal, uint32_t row, float value) {
    if (signal->window->data && signal->filled >= 0 && row < signal->row_count)
        liteemg_store(signal->window, row * signal->length + (uint32_t)signal->filled,
                      value * signal->rows[row].gain + signal->rows[row].bias);
}

static void make_sample(liteemg_conditioner *signal) {
    const float *taps = signal->phases + signal->phase * signal->taps;
    for (uint32_t row = 0; row < signal->row_count; row += LITEEMG_GROUP) {
        const float *frames = signal->history + row * 2 * signal->taps + signal->newest;
        float left = 0, right = 0;
        for (const float *tap = taps; tap != taps + signal->taps; tap++, frames += LITEEMG_GROUP) {
            left += *tap * frames[0];
            right += *tap * frames[1];
        }
        for (uint32_t each = 0; signal->sections && each < LITEEMG_APP_SECTIONS; each++) {
            left = biquad(signal->sections[each], signal->states[row].delays[each], left);
            right = biquad(signal->sections[each], signal->states[row + 1].delays[each], right);
        }
        keep(signal, row, left);
        keep(signal, row + 1, right);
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
