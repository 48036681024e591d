#include "hil_enrol.h"

#include <string.h>

#include "hil_protocol.h"

enum {
    OPEN,     /* for `number` classes; gives a liteemg_enrol_found */
    ADD,      /* the last run's output to the gesture `number` */
    FORGET,   /* that gesture */
    SAVE,     /* gives whether that worked */
    CLASSIFY, /* the last run's output; gives a liteemg_match */
    PEEK,     /* gives `size` bytes of the memory, from the offset `number` */
    POKE      /* writes there the bytes that follow */
};

typedef struct {
    uint32_t command, number, size;
    float least_similarity;
} enrol_request;

static liteemg_enrolment wearer;

#ifdef ESP_PLATFORM
/* As in liteemg_port.h. NVS replaces a record whole or not at all, so one slot is enough. */
bool liteemg_port_load(void *data, size_t size);
bool liteemg_port_store(const void *data, size_t size);

static bool load(uint32_t slot, void *data, size_t size) {
    return (void)slot, liteemg_port_load(data, size);
}

static bool store(uint32_t slot, const void *data, size_t size) {
    return (void)slot, liteemg_port_store(data, size);
}
#else
static bool load(uint32_t slot, void *data, size_t size) {
    memcpy(data, (uint8_t *)wearer.memory + (1 + slot) * size, size);
    return true;
}

static bool store(uint32_t slot, const void *data, size_t size) {
    memcpy((uint8_t *)wearer.memory + (1 + slot) * size, data, size);
    return true;
}
#endif

static size_t give(uint8_t *reply, uint32_t word) {
    memcpy(reply, &word, sizeof word);
    return sizeof word;
}

size_t hil_enrol(const liteemg_enrolment *largest, const int16_t *embedding, const uint8_t *request,
                 size_t size, uint8_t *reply) {
    enrol_request asked;
    if (size < sizeof asked)
        return 0;
    memcpy(&asked, request, sizeof asked);
    size_t bytes = HIL_ENROL_WORDS(largest->classes, largest->width) * sizeof(float);
    bool inside = asked.number < bytes && asked.size <= bytes - asked.number;

    if (asked.command == PEEK && inside && asked.size <= HIL_CHUNK_BYTES) {
        memcpy(reply, (uint8_t *)largest->memory + asked.number, asked.size);
        return asked.size;
    }
    if (asked.command == POKE && inside && asked.size == size - sizeof asked) {
        memcpy((uint8_t *)largest->memory + asked.number, request + sizeof asked, asked.size);
        return give(reply, true);
    }
    if (asked.command == OPEN && asked.number <= largest->classes) {
        wearer = *largest;
        wearer.classes = asked.number, wearer.load = load, wearer.store = store;
        return give(reply, liteemg_enrol_open(&wearer));
    }
    if (!wearer.memory)
        return 0;
    if (asked.command == ADD && liteemg_enrol_add(&wearer, asked.number, embedding))
        return give(reply, true);
    if (asked.command == FORGET && liteemg_enrol_forget(&wearer, asked.number))
        return give(reply, true);
    if (asked.command == SAVE)
        return give(reply, liteemg_enrol_save(&wearer));
    if (asked.command != CLASSIFY)
        return 0;
    liteemg_match match = liteemg_enrol_classify(&wearer, embedding, asked.least_similarity);
    memcpy(reply, &match, sizeof match);
    return sizeof match;
}
