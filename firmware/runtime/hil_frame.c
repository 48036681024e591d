#include "hil_frame.h"

#include <string.h>

enum { FULL_BLOCK = 0xff };

static uint32_t crc_table[256];

void hil_frame_setup(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320u : 0);
        crc_table[byte] = crc;
    }
}

uint32_t hil_frame_crc(const uint8_t *data, size_t size) {
    uint32_t crc = ~0u;
    for (const uint8_t *end = data + size; data != end; data++)
        crc = crc >> 8 ^ crc_table[(crc ^ *data) & 0xff];
    return ~crc;
}

static void append(hil_decoder *decoder, uint8_t byte) {
    if (decoder->size < decoder->capacity)
        decoder->message[decoder->size++] = byte;
    else
        decoder->too_long = true;
}

static size_t end_frame(hil_decoder *decoder) {
    bool whole = !decoder->too_long && !decoder->left_in_block && decoder->size > HIL_CRC_BYTES;
    size_t size = decoder->size - HIL_CRC_BYTES;
    *decoder = (hil_decoder){.message = decoder->message, .capacity = decoder->capacity};
    if (!whole)
        return 0;
    uint32_t crc;
    memcpy(&crc, decoder->message + size, sizeof crc);
    return crc == hil_frame_crc(decoder->message, size) ? size : 0;
}

size_t hil_frame_decode(hil_decoder *decoder, uint8_t byte) {
    if (byte == 0)
        return end_frame(decoder);
    if (decoder->left_in_block) {
        decoder->left_in_block--;
        append(decoder, byte);
    } else {
        if (decoder->owes_zero)
            append(decoder, 0);
        decoder->left_in_block = byte - 1;
        decoder->owes_zero = byte != FULL_BLOCK;
    }
    return 0;
}

size_t hil_frame_encode(uint8_t *frame, uint8_t *message, size_t size) {
    uint32_t crc = hil_frame_crc(message, size);
    memcpy(message + size, &crc, sizeof crc);

    frame[0] = 0;
    uint8_t *block = frame + 1, *next = block + 1;
    for (const uint8_t *end = message + size + sizeof crc; message != end; message++) {
        uint8_t byte = *message;
        if (byte != 0)
            *next++ = byte;
        if (byte == 0 || next - block == FULL_BLOCK) {
            *block = (uint8_t)(next - block);
            block = next++;
        }
    }
    *block = (uint8_t)(next - block);
    *next++ = 0;
    return (size_t)(next - frame);
}
