/* Frames on a byte stream: 0, COBS(message, its CRC-32), 0. Anything else is passed over. */
#ifndef HIL_FRAME_H
#define HIL_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HIL_CRC_BYTES 4
/* The most that a message of `size` bytes takes on the wire. */
#define HIL_FRAME_BYTES(size) ((size) + HIL_CRC_BYTES + ((size) + HIL_CRC_BYTES) / 254 + 3)

typedef struct {
    uint8_t *message;
    size_t capacity; /* of `message`, which holds the CRC too */
    size_t size;
    uint8_t left_in_block;
    bool owes_zero;
    bool too_long;
} hil_decoder;

/* Call once, before the others. */
void hil_frame_setup(void);

/* zlib's CRC-32. */
uint32_t hil_frame_crc(const uint8_t *data, size_t size);

/* Takes the next byte. If that ends a sound frame, returns its message's size, and otherwise 0. */
size_t hil_frame_decode(hil_decoder *decoder, uint8_t byte);

/* Returns the frame's size. `message` must have room for HIL_CRC_BYTES after its `size`. */
size_t hil_frame_encode(uint8_t *frame, uint8_t *message, size_t size);

#endif
