/* The application's messages, in hil_frame.h's frames. hil/companion.py is the other half.
 *
 * Nothing is acknowledged. A host that sees a gap in the sequence numbers drops what it holds, and
 * asks for a whole window. It repeats its control message; when that stops, the link is down.
 */
#ifndef LITEEMG_LINK_H
#define LITEEMG_LINK_H

#include "liteemg_signal.h"

#define LITEEMG_LINK_VERSION 1
#define LITEEMG_LINK_TIMEOUT_MS 1500

/* To the host: a kind and a sequence number, of 16 bits each, and then... */
typedef enum {
    LITEEMG_STATUS = 1, /* the version, the liteemg_app_health, and the build's digest */
    LITEEMG_DECISION,   /* a liteemg_decision, and a classifier's outputs if the device decided */
    LITEEMG_FILTER,     /* each row's liteemg_row_state, as it was at the window's start */
    LITEEMG_COUNTS,     /* how many frames, the first one's number, and a block for each row */
    LITEEMG_RECORDED,   /* likewise, with a block for each of the sensor's channels */
    LITEEMG_TOKENS      /* an offset, and the bytes there, which differ from the last window's */
} liteemg_message_kind;

/* From the host. */
typedef struct {
    uint32_t version, mode;
    uint32_t wants_all;         /* the status, and all of the next window */
    float threshold, smoothing; /* each is left as it is if negative */
    uint32_t window, label;     /* the host's answer, if `confidence` is not negative */
    float confidence;
} liteemg_control;

/* Returns the next message that has come, or NULL. */
const liteemg_control *liteemg_link_receive(void);

/* Whether a host has been heard lately, and no write has failed since. If not, nothing is sent. */
bool liteemg_link_is_up(void);

void liteemg_send_status(liteemg_app_health health);
void liteemg_send_decision(const liteemg_decision *decision, const void *outputs, uint32_t bytes);
void liteemg_send_filter(const liteemg_row_state *states);
void liteemg_send_frames(liteemg_message_kind kind, uint32_t place, uint32_t frames,
                         uint32_t number);

/* If the host `has_previous` window's tokens, those that have only moved are left out. */
void liteemg_send_tokens(const uint8_t *tokens, bool has_previous);

#endif
