/* From the sensor's counts to a model's window. common/conditioning.py is the float64 twin. */
#ifndef LITEEMG_SIGNAL_H
#define LITEEMG_SIGNAL_H

#include "liteemg_model.h"

/* The sensor's latest frames. A place in the ring is an index into this. */
extern int16_t liteemg_ring[LITEEMG_APP_RING_FRAMES][LITEEMG_APP_CHANNELS];

static inline uint32_t liteemg_ring_after(uint32_t place, uint32_t frames) {
    place += frames;
    return place < LITEEMG_APP_RING_FRAMES ? place : place - LITEEMG_APP_RING_FRAMES;
}

static inline uint32_t liteemg_ring_between(uint32_t earlier, uint32_t later) {
    return liteemg_ring_after(later, LITEEMG_APP_RING_FRAMES - earlier);
}

typedef struct {
    uint32_t source; /* its place in a frame */
    float gain, bias;
} liteemg_row;

/* The taps that are not 0. The first meets the frame that is so many before the newest. */
typedef struct {
    const float *first, *end;
    uint32_t skipped;
} liteemg_phase;

/* With the frames in the ring, this is all that a host needs to carry on a row's filter. */
typedef struct {
    float offset; /* the first count */
    float delays[LITEEMG_APP_SECTIONS][2];
} liteemg_row_state;

/* A polyphase resampler, a high-pass filter and a z-score, which fill a window's rows. */
typedef struct {
    uint32_t up, down, taps;
    const liteemg_phase *phases; /* `up` of them */
    const float (*sections)[5];  /* b0, b1, b2, -a1, -a2; NULL for an envelope */
    uint32_t row_count, length;
    const liteemg_tensor *window; /* without data if only a host needs it */
    const liteemg_row *rows;      /* these three have room for whole groups of rows */
    liteemg_row_state *states;
    float *history; /* each group's latest `taps` frames, twice over */

    uint32_t place; /* in the ring, of the next frame */
    uint32_t phase; /* how far the next sample is past the newest frame, in 1 / up of a frame */
    uint32_t newest;
    int32_t filled; /* samples in the window; those before its start are not kept */
    bool started;
} liteemg_conditioner;

extern liteemg_conditioner liteemg_model_signal, liteemg_gate_signal;

/* Makes up to `most` samples from the frames before `end`, and returns how many. */
uint32_t liteemg_condition(liteemg_conditioner *signal, uint32_t end, uint32_t most);

/* The frames that so many more samples need, and the samples that so many more frames give. */
uint32_t liteemg_frames_for(const liteemg_conditioner *signal, uint32_t samples);
uint32_t liteemg_samples_from(const liteemg_conditioner *signal, uint32_t frames);

/* Moves the window on, so that it is whole after so many more samples. */
void liteemg_slide(liteemg_conditioner *signal, uint32_t samples);

/* Counts that span no more than this in LITEEMG_APP_CHECK_FRAMES are those of a dead electrode. */
extern const int32_t liteemg_dead_spans[LITEEMG_APP_CHANNELS];

void liteemg_check_electrodes(uint32_t place, uint32_t frames);

/* Sets `dead` and `clipping` to the faults that the present window reaches back to. */
void liteemg_report_electrodes(liteemg_decision *decision);

#endif
