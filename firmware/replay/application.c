/* Runs the application on frames, link bytes and a clock that all come from `hil`, which thereby
 * decides what has arrived by when. hil/replayed.py is the other half. */
#include <string.h>

#include "hil_model.h"
#include "liteemg_port.h"

/* Holds what one step can write to the link. */
#define COUNT_BYTES                                                                                \
    (2 * (LITEEMG_APP_RING_FRAMES - LITEEMG_APP_BACKLOG_FRAMES) * LITEEMG_APP_CHANNELS)
#define OUTBOX_BYTES                                                                               \
    ((COUNT_BYTES > LITEEMG_APP_TOKEN_BYTES ? COUNT_BYTES : LITEEMG_APP_TOKEN_BYTES) * 5 / 4 + 4096)
#define MOST_DECISIONS 4

/* The frames follow it, and then the bytes for the link. */
static struct {
    uint32_t milliseconds, frames, link_bytes;
    uint16_t steps; /* 0 if more frames are to come first */
    uint8_t link_is_up, streaming;
} arrival;

static struct {
    uint64_t cycles;
    uint32_t health, busy, link_bytes, decision_count;
    liteemg_decision decisions[MOST_DECISIONS];
} outcome;

#if OUTBOX_BYTES <= LITEEMG_APP_SPARE_PSRAM_BYTES
LITEEMG_APP_LARGE
#endif
static uint32_t outbox[OUTBOX_BYTES / 4];
static const uint8_t *inbox;

#if LITEEMG_APP_EMBEDDING
/* The port's record. `hil` writes it on `sim` and `host`, and on a board it is a copy from NVS. */
#define RECORD_WORDS LITEEMG_ENROL_WORDS(LITEEMG_APP_CLASSES, LITEEMG_APP_EMBEDDING)
#if OUTBOX_BYTES + 4 * RECORD_WORDS <= LITEEMG_APP_SPARE_PSRAM_BYTES
LITEEMG_APP_LARGE
#endif
static uint32_t record[RECORD_WORDS];

#ifndef ESP_PLATFORM
bool liteemg_port_load(void *data, size_t size) { return memcpy(data, record, size), true; }

bool liteemg_port_store(const void *data, size_t size) { return memcpy(record, data, size), true; }
#endif

/* The application starts at the first exchange, so that `hil` can write the record before. */
static void start_once(void) {
    static bool started;
    if (started)
        return;
    started = true;
#ifdef ESP_PLATFORM
    liteemg_port_load(record, sizeof record);
#endif
    outcome.health = liteemg_app_start();
}
#endif

void liteemg_port_decided(const liteemg_decision *decision) {
    if (outcome.decision_count < MOST_DECISIONS)
        outcome.decisions[outcome.decision_count++] = *decision;
}

void liteemg_port_idle(bool busy) { (void)busy; }

uint32_t liteemg_port_milliseconds(void) { return arrival.milliseconds; }

size_t liteemg_port_link_read(uint8_t *data, size_t size) {
    size = size < arrival.link_bytes ? size : arrival.link_bytes;
    memcpy(data, inbox, size);
    inbox += size;
    arrival.link_bytes -= (uint32_t)size;
    return size;
}

bool liteemg_port_link_write(const uint8_t *data, size_t size) {
    if (!arrival.link_is_up || size > sizeof outbox - outcome.link_bytes)
        return false;
    memcpy((uint8_t *)outbox + outcome.link_bytes, data, size);
    outcome.link_bytes += (uint32_t)size;
    return true;
}

#ifndef ESP_PLATFORM /* whose port has these itself */
void liteemg_port_start_second_core(void *user, void (*work)(void *), void *argument) {
    hil_port_start_second_core(user, work, argument);
}

void liteemg_port_join_second_core(void *user) { hil_port_join_second_core(user); }
#endif

static uint64_t cycles(void) {
    hil_cycles now;
    hil_port_cycles(&now);
    return now.of[HIL_ISSUE] + now.of[HIL_INTERLOCK] + now.of[HIL_BRANCH] + now.of[HIL_MEMORY];
}

static size_t exchange(const uint8_t *request, size_t size, uint8_t *reply) {
    memcpy(&arrival, request, sizeof arrival);
    uint64_t frame_bytes = (uint64_t)arrival.frames * LITEEMG_APP_CHANNELS * sizeof(int16_t);
    if (size != sizeof arrival + frame_bytes + arrival.link_bytes)
        return 0;
    inbox = request + sizeof arrival + frame_bytes;
    outcome.link_bytes = outcome.decision_count = 0;
    liteemg_app_settings.streaming = arrival.streaming;
#if LITEEMG_APP_EMBEDDING
    start_once();
#endif

    uint64_t started = cycles();
    liteemg_app_acquire((const void *)(request + sizeof arrival), arrival.frames);
    outcome.busy = arrival.steps && liteemg_app_step();
    outcome.cycles = cycles() - started;
    memcpy(reply, &outcome, sizeof outcome);
    return sizeof outcome;
}

static liteemg_status start(const liteemg_context *unused) {
    (void)unused;
    if (!LITEEMG_APP_EMBEDDING)
        outcome.health = liteemg_app_start();
    return LITEEMG_OK;
}

static liteemg_status nothing(const liteemg_context *unused) { return (void)unused, LITEEMG_OK; }

static const hil_buffer buffers[] = {{outbox, OUTBOX_BYTES / 4},
#if LITEEMG_APP_EMBEDDING
                                     {record, RECORD_WORDS},
#endif
                                     {NULL, 0},
                                     {NULL, 0}};

const hil_model hil_served_model = {.digest = LITEEMG_APP_DIGEST,
                                    .outputs = LITEEMG_APP_EMBEDDING ? 2 : 1,
                                    .buffers = buffers,
                                    .init = start,
                                    .run = nothing,
                                    .exchange = exchange};
