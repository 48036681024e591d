#include "liteemg_link.h"

#include <string.h>

#include "hil_frame.h"
#include "liteemg_coding.h"
#include "liteemg_port.h"

#define MOST_PIECE_BYTES 1024
#define BLOCKS_BYTES (LITEEMG_APP_CHANNELS * LITEEMG_MOST_BLOCK_BYTES)
#define BODY_BYTES (64 + (BLOCKS_BYTES > MOST_PIECE_BYTES ? BLOCKS_BYTES : MOST_PIECE_BYTES))

static struct {
    uint16_t kind, sequence;
    uint8_t body[BODY_BYTES + HIL_CRC_BYTES];
} message;
static bool up;
static uint32_t heard_at;

const liteemg_control *liteemg_link_receive(void) {
    static liteemg_control control[2]; /* the second is room for the CRC */
    static hil_decoder decoder = {.message = (uint8_t *)control, .capacity = sizeof control};
    for (uint8_t byte; liteemg_port_link_read(&byte, 1);) {
        if (hil_frame_decode(&decoder, byte) == sizeof *control) {
            up = true;
            heard_at = liteemg_port_milliseconds();
            return control;
        }
    }
    up = up && liteemg_port_milliseconds() - heard_at < LITEEMG_LINK_TIMEOUT_MS;
    return NULL;
}

bool liteemg_link_is_up(void) { return up; }

static uint8_t *add(uint8_t *end, const void *data, size_t size) {
    return size ? (uint8_t *)memcpy(end, data, size) + size : end;
}

static void send_message(liteemg_message_kind kind, const uint8_t *end) {
    static uint8_t frame[HIL_FRAME_BYTES(sizeof message)];
    if (!up)
        return;
    message.kind = (uint16_t)kind;
    size_t size = (size_t)(end - (uint8_t *)&message);
    up = liteemg_port_link_write(frame, hil_frame_encode(frame, (uint8_t *)&message, size));
    message.sequence++;
}

void liteemg_send_status(liteemg_app_health health) {
    uint32_t words[] = {LITEEMG_LINK_VERSION, health};
    uint8_t *end = add(message.body, words, sizeof words);
    send_message(LITEEMG_STATUS, add(end, LITEEMG_APP_DIGEST, sizeof LITEEMG_APP_DIGEST - 1));
}

void liteemg_send_decision(const liteemg_decision *decision, const void *outputs, uint32_t bytes) {
    uint8_t *end = add(message.body, decision, sizeof *decision);
    send_message(LITEEMG_DECISION, add(end, outputs, bytes));
}

void liteemg_send_filter(const liteemg_row_state *states) {
    size_t size = liteemg_model_signal.row_count * sizeof *states;
    send_message(LITEEMG_FILTER, add(message.body, states, size));
}

void liteemg_send_frames(liteemg_message_kind kind, uint32_t place, uint32_t frames,
                         uint32_t number) {
    static int16_t counts[LITEEMG_BLOCK_COUNTS];
    bool all = kind == LITEEMG_RECORDED;
    uint32_t blocks = all ? LITEEMG_APP_CHANNELS : liteemg_model_signal.row_count;
    while (frames && up) {
        uint32_t size = frames < LITEEMG_BLOCK_COUNTS ? frames : LITEEMG_BLOCK_COUNTS;
        uint8_t *end = add(add(message.body, &size, sizeof size), &number, sizeof number);
        for (uint32_t block = 0; block < blocks; block++) {
            uint32_t channel = all ? block : liteemg_model_signal.rows[block].source;
            for (uint32_t frame = 0; frame < size; frame++)
                counts[frame] = liteemg_ring[liteemg_ring_after(place, frame)][channel];
            end = liteemg_code(end, counts, size);
        }
        send_message(kind, end);
        place = liteemg_ring_after(place, size);
        number += size;
        frames -= size;
    }
}

#if LITEEMG_APP_TOKEN_BYTES
enum {
    RUN = LITEEMG_APP_TOKEN_RUN_BYTES,
    STEPS = LITEEMG_APP_TOKEN_STEPS,
    STEP_BYTES = LITEEMG_APP_TOKEN_BYTES / STEPS,
    /* A piece is sent or left out as one: a step of time, within reason. */
    PIECE_BYTES = STEP_BYTES > MOST_PIECE_BYTES ? MOST_PIECE_BYTES
                  : STEP_BYTES < 128            ? 128
                                                : STEP_BYTES
};

/* `tokens` are runs x steps of time x bytes. The host gets them step by step. */
static void gather(uint8_t *piece, const uint8_t *tokens, uint32_t offset, uint32_t size) {
    const uint8_t *step = tokens + offset / STEP_BYTES * RUN;
    for (uint32_t byte = offset % STEP_BYTES; size--; byte++) {
        if (byte == STEP_BYTES)
            byte = 0, step += RUN;
        *piece++ = step[byte / RUN * RUN * STEPS + byte % RUN];
    }
}

void liteemg_send_tokens(const uint8_t *tokens, bool has_previous) {
    LITEEMG_APP_LARGE static uint8_t sent[LITEEMG_APP_TOKEN_BYTES];
    for (uint32_t offset = 0; offset < sizeof sent; offset += PIECE_BYTES) {
        uint32_t size = sizeof sent - offset < PIECE_BYTES ? sizeof sent - offset : PIECE_BYTES;
        uint32_t was_at = offset + LITEEMG_APP_TOKEN_SHIFT_BYTES;
        uint8_t *piece = add(message.body, &offset, sizeof offset);
        gather(piece, tokens, offset, size);
        bool known =
            has_previous && was_at + size <= sizeof sent && !memcmp(piece, sent + was_at, size);
        memcpy(sent + offset, piece, size);
        if (!known)
            send_message(LITEEMG_TOKENS, piece + size);
    }
}
#endif
