#include "liteemg_enrol.h"

#include <math.h>
#include <string.h>

#include "hil_frame.h"

/* The first three words keep their meaning in every format. Saves take turns in the two slots. */
typedef struct {
    uint32_t crc, sequence, format;
    char digest[16];
} header;
_Static_assert(sizeof(header) == LITEEMG_ENROL_HEADER_WORDS * sizeof(float), "the header's size");

static size_t record_bytes(const liteemg_enrolment *wearer) {
    return LITEEMG_ENROL_WORDS(wearer->classes, wearer->width) * sizeof(float);
}

static uint32_t record_crc(const liteemg_enrolment *wearer) {
    return hil_frame_crc((const uint8_t *)(wearer->memory + 1), record_bytes(wearer) - 4);
}

/* The count of a gesture's windows comes just before its mean. */
static float *mean_of(const liteemg_enrolment *wearer, uint32_t label) {
    return wearer->memory + LITEEMG_ENROL_HEADER_WORDS + label * (wearer->width + 1) + 1;
}

static bool load_slot(const liteemg_enrolment *wearer, uint32_t slot, header *found) {
    if (!wearer->load(slot, wearer->memory, record_bytes(wearer)))
        return false;
    memcpy(found, wearer->memory, sizeof *found);
    return found->crc == record_crc(wearer);
}

liteemg_enrol_found liteemg_enrol_open(const liteemg_enrolment *wearer) {
    header other, newest;
    bool has_other = load_slot(wearer, 0, &other), stored = load_slot(wearer, 1, &newest);
    if (has_other && (!stored || (int32_t)(other.sequence - newest.sequence) > 0))
        stored = load_slot(wearer, 0, &newest);

    liteemg_enrol_found found = LITEEMG_ENROL_OTHER_MODEL;
    if (!stored)
        found = LITEEMG_ENROL_NOTHING_STORED;
    else if (newest.format != LITEEMG_ENROL_FORMAT)
        found = LITEEMG_ENROL_OTHER_FORMAT;
    else if (memcmp(newest.digest, wearer->digest, sizeof newest.digest) == 0)
        return LITEEMG_ENROL_RESTORED;

    header fresh = {0, stored ? newest.sequence : 0, LITEEMG_ENROL_FORMAT, {0}};
    memcpy(fresh.digest, wearer->digest, sizeof fresh.digest);
    memset(wearer->memory, 0, record_bytes(wearer));
    memcpy(wearer->memory, &fresh, sizeof fresh);
    return found;
}

bool liteemg_enrol_save(const liteemg_enrolment *wearer) {
    header before, next;
    memcpy(&before, wearer->memory, sizeof before);
    next = before;
    next.sequence++;
    memcpy(wearer->memory, &next, sizeof next);
    next.crc = record_crc(wearer);
    memcpy(wearer->memory, &next, sizeof next);
    if (wearer->store(next.sequence % 2, wearer->memory, record_bytes(wearer)))
        return true;
    memcpy(wearer->memory, &before, sizeof before); /* so that another try spares the sound slot */
    return false;
}

static void find_centre(const liteemg_enrolment *wearer) {
    float *centre = mean_of(wearer, wearer->classes);
    memset(centre - 1, 0, (wearer->width + 1) * sizeof(float));
    for (uint32_t label = 0; label < wearer->classes; label++) {
        const float *mean = mean_of(wearer, label);
        if (mean[-1] == 0)
            continue;
        float share = 1 / ++centre[-1];
        for (uint32_t index = 0; index < wearer->width; index++)
            centre[index] += share * (mean[index] - centre[index]);
    }
}

bool liteemg_enrol_add(const liteemg_enrolment *wearer, uint32_t label, const int16_t *embedding) {
    if (label >= wearer->classes)
        return false;
    float *mean = mean_of(wearer, label), share = 1 / ++mean[-1];
    for (uint32_t index = 0; index < wearer->width; index++)
        mean[index] += share * ((float)embedding[index] - mean[index]);
    find_centre(wearer);
    return true;
}

bool liteemg_enrol_forget(const liteemg_enrolment *wearer, uint32_t label) {
    if (label >= wearer->classes)
        return false;
    memset(mean_of(wearer, label) - 1, 0, (wearer->width + 1) * sizeof(float));
    find_centre(wearer);
    return true;
}

uint32_t liteemg_enrol_gestures(const liteemg_enrolment *wearer) {
    return (uint32_t)mean_of(wearer, wearer->classes)[-1];
}

liteemg_match liteemg_enrol_classify(const liteemg_enrolment *wearer, const int16_t *embedding,
                                     float least_similarity) {
    const float *centre = mean_of(wearer, wearer->classes);
    liteemg_match nearest = {LITEEMG_ENROL_REJECTED, -1};
    for (uint32_t label = 0; label < wearer->classes; label++) {
        const float *mean = mean_of(wearer, label);
        if (mean[-1] == 0)
            continue;
        float product = 0, own_square = 0, its_square = 0;
        for (uint32_t index = 0; index < wearer->width; index++) {
            float own = (float)embedding[index] - centre[index], its = mean[index] - centre[index];
            product += own * its;
            own_square += own * own;
            its_square += its * its;
        }
        float lengths = sqrtf(own_square * its_square);
        if (lengths > 0 && product / lengths > nearest.similarity)
            nearest = (liteemg_match){label, product / lengths};
    }
    if (nearest.similarity < least_similarity)
        nearest.label = LITEEMG_ENROL_REJECTED;
    return nearest;
}
