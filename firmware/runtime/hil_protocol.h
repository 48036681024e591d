/* The messages between `hil` and a target, in little-endian order. hil/protocol.py is the other
 * half.
 *
 * The host sends a request, and sends it again until a reply with its sequence number arrives. The
 * target answers a repeated number with its last reply, so no request is carried out twice.
 */
#ifndef HIL_PROTOCOL_H
#define HIL_PROTOCOL_H

#include "hil_frame.h"
#include "hil_port.h"

/* The framing, the first two words of each message, HIL_HELLO and the first word of its reply stay
 * as they are in every version, so that any host can tell which version it has met. */
#define HIL_VERSION 1
#define HIL_CHUNK_BYTES 4096
#define HIL_DIGEST_BYTES 16

typedef enum {
    HIL_HELLO = 1, /* gives a hil_hello */
    HIL_PREPARE,   /* fills every buffer with junk, and initialises the model */
    HIL_WRITE,     /* `size` bytes of data, to `offset` in buffer `index` */
    HIL_READ,      /* gives `size` bytes from there; the index after the buffers is the profile */
    HIL_TIME,      /* runs the model from cold caches, and gives its hil_cycles */
    HIL_PROFILE,   /* likewise, and keeps a hil_cycles for each layer */
    HIL_TRACE,     /* likewise, but first gives any number of HIL_OBSERVED replies */
    HIL_CONTINUE,  /* asks for what follows a HIL_OBSERVED; anything else abandons the trace */
    HIL_RESET,     /* begins a new signal, in a build with a hop */
    HIL_PUSH, /* `size` samples from the input buffer; gives hil_cycles, then the decisions made */
    HIL_EXCHANGE, /* its data and its reply are those of a program in firmware/replay */
} hil_command;

typedef enum {
    HIL_DONE = 0x80,
    HIL_OBSERVED,     /* hil_observations, each followed by its bytes */
    HIL_BAD_REQUEST,  /* an unknown command, or a range outside the buffer */
    HIL_NOT_PREPARED, /* which tells the host that the target has restarted */
    HIL_MODEL_FAILED, /* gives the liteemg_status */
    HIL_OVERRUN       /* gives the index of a buffer that the model wrote beyond */
} hil_status;

typedef struct {
    uint32_t sequence, command, index, offset, size;
    uint8_t data[HIL_CHUNK_BYTES + HIL_CRC_BYTES];
} hil_request;

typedef struct {
    uint32_t sequence, status;
    uint8_t data[HIL_CHUNK_BYTES + HIL_CRC_BYTES];
} hil_reply;

typedef struct {
    uint32_t version, chunk_bytes, timing;
    char digest[HIL_DIGEST_BYTES];
    hil_settings settings;
} hil_hello;

typedef struct {
    uint32_t layer, offset, size;
} hil_observation;

#endif
