/* The application: samples in, decisions out. Yours to ship under any licence.
 *
 * A port runs two tasks. One gives liteemg_app_acquire whatever the sensor has sampled. The other,
 * of lower priority, calls liteemg_app_start and then liteemg_app_run. They share only a ring, with
 * no lock, so acquisition goes on during inference. liteemg_port.h lists what the port defines.
 */
#ifndef LITEEMG_APP_H
#define LITEEMG_APP_H

#include <stdbool.h>
#include <stdint.h>

/* LITEEMG_APP_RATE in Hz, LITEEMG_APP_CHANNELS, LITEEMG_APP_BLOCK_FRAMES, LITEEMG_APP_CORES... */
#include "liteemg_app_config.h"
#if LITEEMG_APP_EMBEDDING
#include "liteemg_enrol.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    LITEEMG_APP_READY = 0,
    LITEEMG_APP_BAD_WEIGHTS, /* their hash is not the compiler's */
    LITEEMG_APP_BAD_ANSWER,  /* a model failed its known-answer test */
    LITEEMG_APP_MODEL_FAILED /* a model returned an error */
} liteemg_app_health;

/* Where the model runs. In LITEEMG_RECORD it does not, and every sample goes to the host. */
typedef enum { LITEEMG_OFFLOAD, LITEEMG_SPLIT, LITEEMG_EDGE, LITEEMG_RECORD } liteemg_mode;

typedef enum {
    LITEEMG_DECIDED,     /* `label` and `confidence` hold */
    LITEEMG_RESTING,     /* the gate is closed */
    LITEEMG_NO_DECISION, /* bad electrodes, lost samples, or no host to finish the work */
    LITEEMG_ASKED_HOST,  /* another decision on this window follows when the host answers */
    LITEEMG_REJECTED,    /* the embedding is near no prototype; `confidence` holds */
    LITEEMG_NOT_ENROLLED /* there is an embedding, but fewer than two prototypes */
} liteemg_verdict;

typedef struct {
    uint32_t window; /* counts hops from the start */
    uint32_t verdict, mode;
    uint32_t label;          /* an index into liteemg_app_classes */
    float confidence;        /* its probability, smoothed; or the cosine to its prototype */
    float gate;              /* the probability of a gesture; 1 without a gate */
    uint32_t dead, clipping; /* a bit for each channel */
    uint32_t lost_frames;    /* since the start, because the ring was full */
    uint32_t late_windows;   /* since the start, passed over because the next was already due */
} liteemg_decision;

typedef struct {
    float threshold; /* the model runs if the gate's probability is at least this */
    float smoothing; /* the past's share in each probability, from 0 to under 1 */
    bool streaming;  /* false makes a build with --hop compute every window whole */
#if LITEEMG_APP_EMBEDDING
    float min_similarity; /* to the nearest prototype, under which a window is rejected */
#endif
} liteemg_settings;

/* As compiled. Change them between steps. */
extern liteemg_settings liteemg_app_settings;

extern const char *const liteemg_app_classes[LITEEMG_APP_CLASSES];

#if LITEEMG_APP_EMBEDDING
/* liteemg_app_start restores the wearer's prototypes. A product may change them with
 * liteemg_enrol.h in liteemg_port_decided, where the embedding is that of the window if the verdict
 * is LITEEMG_DECIDED, LITEEMG_REJECTED or LITEEMG_NOT_ENROLLED. */
extern const liteemg_enrolment liteemg_app_wearer;
extern const int16_t *const liteemg_app_embedding;
#endif

/* Checks the weights and each model's known answer. Call it once, before acquisition starts. If it
 * fails, the application still runs: it decides nothing, and tells any host why. */
liteemg_app_health liteemg_app_start(void);

/* Takes `count` frames, each of LITEEMG_APP_CHANNELS counts, and never waits. Call it from one
 * task, about every LITEEMG_APP_BLOCK_FRAMES frames; not from an interrupt, as the ring may lie in
 * PSRAM. Frames that do not fit are counted as lost. */
void liteemg_app_acquire(const int16_t *frames, uint32_t count);

/* Counts frames that the sensor's own driver lost. Call it from the same task. */
void liteemg_app_lose(uint32_t count);

/* Does the work that is due, up to one decision. Returns whether more may be waiting. */
bool liteemg_app_step(void);

/* Steps for ever, and calls liteemg_port_idle after each step. */
void liteemg_app_run(void);

#ifdef __cplusplus
}
#endif

#endif
