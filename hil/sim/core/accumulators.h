/* PIE's accumulators: ACCX, one sum of 40 bits, and QACC, 16 sums of 20 bits or 8 of 40.
 * Every step of a sum saturates, at the full two's-complement range as silicon does. */
#ifndef ACCUMULATORS_H
#define ACCUMULATORS_H

#include "lanes.h"

#define ACCX_MASK ((INT64_C(1) << 40) - 1)
enum { QACC_HALF_BYTES = 20 };

typedef enum {
    USER_ACCX,
    USER_QACC_H,
    USER_QACC_L,
    USER_SAR_BYTE,
    USER_FFT_BIT_WIDTH,
    USER_UA_STATE
} UserRegister;

void convert_qacc(Qacc *qacc, QaccForm form);
uint32_t read_user(Core *core, UserRegister state, int word);
void write_user(Core *core, UserRegister state, int word, uint32_t value);

INLINE Qacc *qacc_as(Core *core, QaccForm form) {
    if (RARELY(core->qacc.form != form))
        convert_qacc(&core->qacc, form);
    return &core->qacc;
}

/* Defines one lane type's operations. `product` is the narrowest type that holds one, and `lanes`
 * the member of Qacc that holds the sums, whose limits are `least` and `most`. */
#define ACCUMULATOR_OPERATIONS(type, element, product, sum, lanes, FORM, least, most)              \
    INLINE void accumulate_##type(Core *core, Vector x, Vector y) {                                \
        enum { count = 16 / sizeof(element) };                                                     \
        sum *sums = qacc_as(core, FORM)->lanes;                                                    \
        element a[count], b[count];                                                                \
        memcpy(a, &x, sizeof a);                                                                   \
        memcpy(b, &y, sizeof b);                                                                   \
        _Pragma("GCC unroll 1") for (int i = 0; i < count; i++) {                                  \
            sum total = sums[i] + (product)((product)a[i] * b[i]);                                 \
            total = MIN(total, most);                                                              \
            sums[i] = MAX(total, least);                                                           \
        }                                                                                          \
    }                                                                                              \
    INLINE void widen_##type(Core *core, Vector x) {                                               \
        core->qacc.form = FORM;                                                                    \
        for (size_t i = 0; i < 16 / sizeof(element); i++)                                          \
            core->qacc.lanes[i] = LANES(type, x)[i];                                               \
    }                                                                                              \
    static inline void dot_##type(Core *core, Vector x, Vector y) {                                \
        enum { count = 16 / sizeof(element) };                                                     \
        element a[count], b[count];                                                                \
        memcpy(a, &x, sizeof a);                                                                   \
        memcpy(b, &y, sizeof b);                                                                   \
        sum total = 0;                                                                             \
        _Pragma("GCC unroll 1") for (int i = 0; i < count; i++) total += (sum)a[i] * b[i];         \
        if (least < 0)                                                                             \
            core->accx = saturate(sign_extend(core->accx, 40) + total, 40) & ACCX_MASK;            \
        else                                                                                       \
            core->accx = MIN((int64_t)core->accx + total, ACCX_MASK);                              \
    }
ACCUMULATOR_OPERATIONS(s8, int8_t, int16_t, int32_t, narrow, QACC_S8, -0x80000, 0x7ffff)
ACCUMULATOR_OPERATIONS(u8, uint8_t, uint16_t, int32_t, narrow, QACC_U8, 0, 0xfffff)
ACCUMULATOR_OPERATIONS(s16, int16_t, int32_t, int64_t, wide, QACC_S16, -0x8000000000, 0x7fffffffff)
ACCUMULATOR_OPERATIONS(u16, uint16_t, uint32_t, int64_t, wide, QACC_U16, 0, 0xffffffffff)

/* The shifts leave the shifted sums in the accumulator, and saturate only what they hand out. */
#define SHIFT_QACC(type, lanes, FORM)                                                              \
    INLINE Vector shift_qacc_##type(Core *core, uint32_t shift) {                                  \
        Qacc *qacc = qacc_as(core, FORM);                                                          \
        type##_lanes out = {0};                                                                    \
        for (size_t i = 0; i < sizeof out / sizeof out[0]; i++) {                                  \
            qacc->lanes[i] >>= shift;                                                              \
            out[i] = saturate(qacc->lanes[i], 8 * sizeof out[0]);                                  \
        }                                                                                          \
        return (Vector)out;                                                                        \
    }
SHIFT_QACC(s8, narrow, QACC_S8)
SHIFT_QACC(s16, wide, QACC_S16)

INLINE uint32_t shift_accx(Core *core, uint32_t shift) {
    int64_t shifted = sign_extend(core->accx, 40) >> shift;
    core->accx = shifted & ACCX_MASK;
    return saturate(shifted, 32);
}

INLINE void zero_qacc(Core *core) { widen_s8(core, (Vector){0}); }

INLINE uint8_t *qacc_bytes(Core *core, int half, uint32_t offset) {
    return qacc_as(core, QACC_PACKED)->packed + half * QACC_HALF_BYTES + offset;
}

INLINE Vector read_qacc(Core *core, int half, uint32_t offset, uint32_t size) {
    Vector value = {0};
    memcpy(&value, qacc_bytes(core, half, offset), size);
    return value;
}

INLINE void write_qacc(Core *core, int half, uint32_t offset, uint32_t size, Vector value) {
    memcpy(qacc_bytes(core, half, offset), &value, size);
}

#endif
