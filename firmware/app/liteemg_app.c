#include <string.h>

#include "hil_frame.h"
#include "liteemg_coding.h"
#include "liteemg_link.h"
#include "liteemg_port.h"

#define SHARED_READ(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define SHARED_WRITE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)
#define OPEN_WINDOWS (LITEEMG_APP_WINDOW / LITEEMG_APP_HOP + 1)

static liteemg_model *const model = &liteemg_main_model, *const gate = &liteemg_gate_model;
static liteemg_conditioner *const emg = &liteemg_model_signal;

/* Places in the ring. The acquiring task writes the first two, and the other task the third. */
static uint32_t acquired, lost_frames, consumed;

static liteemg_app_health health;
static liteemg_mode mode = LITEEMG_APP_SCENARIO;
static uint32_t window, late_windows, frames_read;
static uint32_t known_lost, suspect_frames; /* until the last gap has left the window */

/* How the filter stood at the start of each window that has begun, for a host to carry on from. */
LITEEMG_APP_LARGE static struct {
    uint32_t place;
    liteemg_row_state states[LITEEMG_APP_ROWS];
} starts[OPEN_WINDOWS];
static uint32_t oldest_start, next_start, samples_to_start;

/* What the last window left to build on. */
static bool streaming, smoothing, host_has_previous;
static uint32_t pushed;        /* samples of this window */
static uint32_t unsent;        /* a place in the ring */
static liteemg_decision asked; /* of the host, most lately */

static void forget_last_window(void) { streaming = smoothing = host_has_previous = false; }

void liteemg_app_lose(uint32_t count) { SHARED_WRITE(lost_frames, lost_frames + count); }

void liteemg_app_acquire(const int16_t *frames, uint32_t count) {
    uint32_t place = acquired;
    uint32_t room = LITEEMG_APP_BACKLOG_FRAMES - liteemg_ring_between(SHARED_READ(consumed), place);
    if (count > room) {
        liteemg_app_lose(count - room);
        count = room;
    }
    for (; count--; frames += LITEEMG_APP_CHANNELS, place = liteemg_ring_after(place, 1))
        memcpy(liteemg_ring[place], frames, sizeof *liteemg_ring);
    SHARED_WRITE(acquired, place);
}

static void slide_windows(uint32_t samples) {
    liteemg_slide(emg, samples);
    if (gate->run) {
        uint32_t frames = liteemg_frames_for(emg, samples);
        liteemg_slide(&liteemg_gate_signal, liteemg_samples_from(&liteemg_gate_signal, frames));
    }
    if (streaming)
        liteemg_model_slide_tokens(model);
    pushed = LITEEMG_APP_WINDOW - samples;
}

liteemg_app_health liteemg_app_start(void) {
    hil_frame_setup();
#if LITEEMG_APP_EMBEDDING
    liteemg_enrol_open(&liteemg_app_wearer);
#endif
    health = liteemg_model_start(gate);
    if (health == LITEEMG_APP_READY)
        health = liteemg_model_start(model);
    slide_windows(LITEEMG_APP_WINDOW);
    return health;
}

static void switch_to(liteemg_mode wanted) {
    bool possible = wanted == LITEEMG_OFFLOAD || wanted == LITEEMG_RECORD ||
                    (wanted == LITEEMG_SPLIT && model->tokens) || wanted == LITEEMG_APP_SCENARIO;
    if (possible && wanted != mode) {
        mode = wanted;
        unsent = emg->place;
        liteemg_model_stop_at_cut(model, mode == LITEEMG_SPLIT);
        forget_last_window();
    }
}

static void obey_host(void) {
    bool was_up = liteemg_link_is_up();
    for (const liteemg_control *control; (control = liteemg_link_receive()); was_up = true) {
        if (control->wants_all || !was_up) {
            host_has_previous = false;
            liteemg_send_status(health);
        }
        if (control->version != LITEEMG_LINK_VERSION)
            continue;
        switch_to((liteemg_mode)control->mode);
        if (control->threshold >= 0)
            liteemg_app_settings.threshold = control->threshold;
        if (control->smoothing >= 0 && control->smoothing < 1)
            liteemg_app_settings.smoothing = control->smoothing;
        /* An answer that a later window has overtaken is of no use. */
        if (control->confidence >= 0 && control->label < LITEEMG_APP_CLASSES &&
            asked.verdict == LITEEMG_ASKED_HOST && control->window == asked.window) {
            asked.verdict = LITEEMG_DECIDED;
            asked.label = control->label;
            asked.confidence = control->confidence;
            liteemg_port_decided(&asked);
        }
    }
    if (!liteemg_link_is_up())
        switch_to(LITEEMG_APP_SCENARIO);
}

/* Conditions the frames that have come, as far as the end of the window. */
static void condition(void) {
    uint32_t first = emg->place, end = SHARED_READ(acquired), wanted, made;
    do {
        if (!samples_to_start) {
            starts[next_start].place = emg->place;
            memcpy(starts[next_start].states, emg->states, emg->row_count * sizeof *emg->states);
            next_start = (next_start + 1) % OPEN_WINDOWS;
            samples_to_start = LITEEMG_APP_HOP;
        }
        wanted = LITEEMG_APP_WINDOW - (uint32_t)emg->filled;
        wanted = wanted < samples_to_start ? wanted : samples_to_start;
        made = liteemg_condition(emg, end, wanted);
        samples_to_start -= made;
    } while (made == wanted && emg->filled < LITEEMG_APP_WINDOW);
    if (gate->run)
        liteemg_condition(&liteemg_gate_signal, emg->place, UINT32_MAX);

    uint32_t frames = liteemg_ring_between(first, emg->place), lost = SHARED_READ(lost_frames);
    liteemg_check_electrodes(first, frames);
    frames_read += frames;
    suspect_frames -= frames < suspect_frames ? frames : suspect_frames;
    if (lost != known_lost)
        suspect_frames =
            liteemg_ring_between(emg->place, SHARED_READ(acquired)) + LITEEMG_APP_WINDOW_FRAMES;
    known_lost = lost;
    SHARED_WRITE(consumed, emg->place);
}

static void send_unsent(liteemg_message_kind kind, uint32_t multiple) {
    uint32_t waiting = liteemg_ring_between(unsent, emg->place),
             frames = waiting - waiting % multiple;
    liteemg_send_frames(kind, unsent, frames, frames_read + known_lost - waiting);
    unsent = liteemg_ring_after(unsent, frames);
}

/* While the gate stays open, does what need not wait for the window's last sample. */
static void work_ahead(void) {
    if (streaming) {
        streaming = liteemg_model_push(model, pushed, (uint32_t)emg->filled);
        pushed = (uint32_t)emg->filled;
    }
    if (mode == LITEEMG_OFFLOAD && host_has_previous)
        send_unsent(LITEEMG_COUNTS, LITEEMG_BLOCK_COUNTS);
}

static bool run_model(void) {
    if (!model->push || !liteemg_app_settings.streaming) {
        streaming = false;
        return model->run(&model->context) == LITEEMG_OK;
    }
    if (!streaming && model->reset(&model->context) != LITEEMG_OK)
        return false;
    return streaming = liteemg_model_push(model, streaming ? pushed : 0, LITEEMG_APP_WINDOW);
}

static void send_counts(void) {
    if (!host_has_previous) /* the resampler also reads some frames from before the window */
        unsent =
            liteemg_ring_after(starts[oldest_start].place, LITEEMG_APP_RING_FRAMES - emg->taps);
    send_unsent(LITEEMG_COUNTS, 1);
    for (uint32_t row = 0; row < emg->row_count; row++) /* unknown when the first window began */
        starts[oldest_start].states[row].offset = emg->states[row].offset;
    liteemg_send_filter(starts[oldest_start].states);
}

static bool ask_host(void) {
    if (!liteemg_link_is_up())
        return false;
    if (mode == LITEEMG_OFFLOAD)
        send_counts();
#if LITEEMG_APP_TOKEN_BYTES
    if (mode == LITEEMG_SPLIT) {
        if (!run_model())
            return false;
        liteemg_send_tokens(model->tokens, host_has_previous);
    }
#endif
    return host_has_previous = liteemg_link_is_up();
}

#if LITEEMG_APP_EMBEDDING
static liteemg_verdict classify(liteemg_decision *decision) {
    if (liteemg_enrol_gestures(&liteemg_app_wearer) < 2)
        return LITEEMG_NOT_ENROLLED;
    liteemg_match match = liteemg_enrol_classify(&liteemg_app_wearer, liteemg_app_embedding,
                                                 liteemg_app_settings.min_similarity);
    decision->confidence = match.similarity;
    if (match.label == LITEEMG_ENROL_REJECTED)
        return LITEEMG_REJECTED;
    decision->label = match.label;
    return LITEEMG_DECIDED;
}
#else
static liteemg_verdict classify(liteemg_decision *decision) {
    static float present[LITEEMG_APP_CLASSES], smoothed[LITEEMG_APP_CLASSES];
    float past = smoothing ? liteemg_app_settings.smoothing : 0;
    liteemg_model_probabilities(model, present);
    for (uint32_t label = 0; label < LITEEMG_APP_CLASSES; label++) {
        smoothed[label] = past * smoothed[label] + (1 - past) * present[label];
        if (smoothed[label] > decision->confidence) {
            decision->confidence = smoothed[label];
            decision->label = label;
        }
    }
    smoothing = true;
    return LITEEMG_DECIDED;
}
#endif

static bool is_trusted(const liteemg_decision *decision) {
    uint32_t faults = 0;
    for (uint32_t faulty = decision->dead | decision->clipping; faulty; faulty &= faulty - 1)
        faults++;
    return health == LITEEMG_APP_READY && !suspect_frames && faults <= LITEEMG_APP_MOST_FAULTS;
}

static liteemg_verdict judge(liteemg_decision *decision) {
    liteemg_report_electrodes(decision);
    if (!is_trusted(decision) || mode == LITEEMG_RECORD)
        return LITEEMG_NO_DECISION;
    if (gate->run) {
        float probabilities[2];
        if (gate->run(&gate->context) != LITEEMG_OK)
            return LITEEMG_NO_DECISION;
        liteemg_model_probabilities(gate, probabilities);
        decision->gate = probabilities[LITEEMG_APP_GATE_OUTPUT];
    }
    if (decision->gate < liteemg_app_settings.threshold)
        return LITEEMG_RESTING;
    if (mode != LITEEMG_EDGE) {
        if (ask_host())
            return LITEEMG_ASKED_HOST;
        switch_to(LITEEMG_APP_SCENARIO);
    }
    if (mode != LITEEMG_EDGE || !run_model())
        return LITEEMG_NO_DECISION;
    return classify(decision);
}

static void decide(void) {
    liteemg_decision decision = {
        .window = window, .gate = 1, .lost_frames = known_lost, .late_windows = late_windows};
    decision.verdict = judge(&decision);
    decision.mode = mode;
    if (decision.verdict == LITEEMG_RESTING || decision.verdict == LITEEMG_NO_DECISION)
        forget_last_window();
    asked = decision;
    liteemg_port_decided(&decision);
    bool has_scores = decision.verdict == LITEEMG_DECIDED && !LITEEMG_APP_EMBEDDING;
    uint32_t outputs = has_scores ? model->output.size : 0;
    liteemg_send_decision(&decision, model->output.data, outputs * model->output.bits / 8);
}

/* A host's counts stay of use while the ring holds those that follow them. */
static void pass_over(void) {
    uint32_t behind =
        liteemg_ring_between(unsent, emg->place) + liteemg_frames_for(emg, LITEEMG_APP_HOP);
    host_has_previous &= mode == LITEEMG_OFFLOAD && behind <= LITEEMG_APP_WINDOW_FRAMES;
    streaming = false;
    late_windows++;
}

bool liteemg_app_step(void) {
    obey_host();
    if (emg->filled == LITEEMG_APP_WINDOW) /* only now, so that it held up no decision */
        slide_windows(LITEEMG_APP_HOP);
    condition();
    if (mode == LITEEMG_RECORD)
        send_unsent(LITEEMG_RECORDED, 1);
    if (emg->filled < LITEEMG_APP_WINDOW) {
        work_ahead();
        return emg->place != SHARED_READ(acquired);
    }
    uint32_t waiting = liteemg_ring_between(emg->place, SHARED_READ(acquired));
    if (waiting && waiting >= liteemg_frames_for(emg, LITEEMG_APP_HOP)) {
        pass_over();
    } else {
        decide();
    }
    window++;
    oldest_start = (oldest_start + 1) % OPEN_WINDOWS;
    return true;
}

void liteemg_app_run(void) {
    for (;;)
        liteemg_port_idle(liteemg_app_step());
}
