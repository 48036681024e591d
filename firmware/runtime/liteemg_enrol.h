/* A wearer's gestures, as the mean embedding of each. Yours to ship under any licence.
 *
 *     static float memory[LITEEMG_ENROL_WORDS(CLASSES, MODEL_OUTPUT_SIZE)];
 *     liteemg_enrolment wearer = {CLASSES, MODEL_OUTPUT_SIZE, MODEL_ENROLMENT_TAG, memory,
 *                                 load, store};
 *     liteemg_enrol_open(&wearer);
 *
 * It needs hil_frame.c for its CRC: call hil_frame_setup first.
 */
#ifndef LITEEMG_ENROL_H
#define LITEEMG_ENROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LITEEMG_ENROL_FORMAT 1
#define LITEEMG_ENROL_REJECTED UINT32_MAX
/* A header; then for each gesture, and for their centre, a count and an embedding. */
#define LITEEMG_ENROL_HEADER_WORDS 7
#define LITEEMG_ENROL_WORDS(classes, width)                                                        \
    (LITEEMG_ENROL_HEADER_WORDS + ((classes) + 1) * ((width) + 1))

typedef struct {
    uint32_t classes, width;
    const char *digest; /* the 16 digits of NAME_ENROLMENT_TAG */
    float *memory;
    /* Two slots, 0 and 1, that outlast a reset. A write that is cut short may spoil its own slot,
     * but not the other. Storage that replaces a record whole or not at all may ignore `slot`. */
    bool (*load)(uint32_t slot, void *data, size_t size);
    bool (*store)(uint32_t slot, const void *data, size_t size);
} liteemg_enrolment;

typedef enum {
    LITEEMG_ENROL_RESTORED,
    LITEEMG_ENROL_NOTHING_STORED,
    LITEEMG_ENROL_OTHER_MODEL, /* whose embeddings mean nothing to this one */
    LITEEMG_ENROL_OTHER_FORMAT
} liteemg_enrol_found;

typedef struct {
    uint32_t label;   /* or LITEEMG_ENROL_REJECTED */
    float similarity; /* to the nearest prototype, from -1 to 1 */
} liteemg_match;

/* Call it first. Unless it restores the last whole save, no gesture is enrolled. */
liteemg_enrol_found liteemg_enrol_open(const liteemg_enrolment *wearer);

/* An embedding is the model's output as it is stored. Both return false for an unknown label. */
bool liteemg_enrol_add(const liteemg_enrolment *wearer, uint32_t label, const int16_t *embedding);
bool liteemg_enrol_forget(const liteemg_enrolment *wearer, uint32_t label);

/* If it fails, or the power does, the save before it stands. */
bool liteemg_enrol_save(const liteemg_enrolment *wearer);

/* How many are enrolled. */
uint32_t liteemg_enrol_gestures(const liteemg_enrolment *wearer);

/* Cosines are taken about the centre of the prototypes, so fewer than two reject everything. */
liteemg_match liteemg_enrol_classify(const liteemg_enrolment *wearer, const int16_t *embedding,
                                     float least_similarity);

#ifdef __cplusplus
}
#endif

#endif
