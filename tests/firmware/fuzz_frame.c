/* A libFuzzer target. Every buffer is just as large as hil_frame.h asks, so ASan sees any excess.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "hil_frame.h"

/* Returns the size of the last sound message in `stream`. */
static size_t feed(hil_decoder *decoder, const uint8_t *stream, size_t size) {
    size_t last = 0;
    for (size_t index = 0; index < size; index++) {
        size_t found = hil_frame_decode(decoder, stream[index]);
        assert(!found || (!stream[index] && found + HIL_CRC_BYTES <= decoder->capacity));
        last = found ? found : last;
    }
    return last;
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    hil_frame_setup();
    return 0;
}

/* Two bytes choose a capacity and a bit to damage. The rest is noise, and then a message. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 3)
        return 0;
    size_t capacity = 3u * data[0], damage = data[1];
    data += 2, size -= 2;
    hil_decoder decoder = {.message = malloc(capacity), .capacity = capacity};
    uint8_t *message = malloc(size + HIL_CRC_BYTES), *frame = malloc(HIL_FRAME_BYTES(size));
    size_t frame_size = hil_frame_encode(frame, memcpy(message, data, size), size);
    assert(!memchr(frame + 1, 0, frame_size - 2));

    /* Whatever came before, a frame arrives whole if it fits, and otherwise not at all. */
    feed(&decoder, data, size);
    feed(&decoder, frame, 1);
    size_t found = feed(&decoder, frame + 1, frame_size - 1);
    assert(found == (size + HIL_CRC_BYTES <= capacity ? size : 0));
    assert(!found || !memcmp(decoder.message, data, size));

    /* A damaged frame never gives another message of its size. */
    frame[1 + damage * 7 % (frame_size - 2)] ^= (uint8_t)(1 << damage % 8);
    assert(feed(&decoder, frame, frame_size) != size || !memcmp(decoder.message, data, size));

    free(decoder.message), free(message), free(frame);
    return 0;
}
