/* The commands of `hil enrol`, which travel in HIL_EXCHANGE. hil/wearer.py is the other half. */
#ifndef HIL_ENROL_H
#define HIL_ENROL_H

#include "liteemg_enrol.h"

/* The record in use, and then two slots that stand in for flash where there is none. */
#define HIL_ENROL_WORDS(classes, width) (3 * LITEEMG_ENROL_WORDS(classes, width))

/* `largest` has the most classes that its memory holds, and needs no storage. `embedding` is the
 * model's output. Returns the size of the reply, or 0 to refuse. */
size_t hil_enrol(const liteemg_enrolment *largest, const int16_t *embedding, const uint8_t *request,
                 size_t size, uint8_t *reply);

#endif
