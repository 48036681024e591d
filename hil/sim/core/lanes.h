/* PIE's work on vector registers. The loops are plain, for the host's compiler to vectorise. */
#ifndef LANES_H
#define LANES_H

#include "memory.h"

typedef int8_t s8_lanes __attribute__((vector_size(16)));
typedef uint8_t u8_lanes __attribute__((vector_size(16)));
typedef int16_t s16_lanes __attribute__((vector_size(16)));
typedef uint16_t u16_lanes __attribute__((vector_size(16)));
typedef int32_t s32_lanes __attribute__((vector_size(16)));
typedef uint64_t u64_lanes __attribute__((vector_size(16)));
#define LANES(type, vector) ((type##_lanes)(vector))

_Noreturn void unsimulated(Core *core);

INLINE int64_t sign_extend(uint64_t value, int bits) {
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

INLINE int64_t saturate(int64_t value, int bits) {
    int64_t most = (INT64_C(1) << (bits - 1)) - 1;
    return MAX(MIN(value, most), -most - 1);
}

/* Defines name_type(x, y, ...), whose every lane is `result` of that lane's `a` and `b`. */
#define LANE_WISE(name, type, result, ...)                                                         \
    static inline Vector name##_##type(Vector x, Vector y, ##__VA_ARGS__) {                        \
        type##_lanes out = {0};                                                                    \
        enum { bits = 8 * sizeof out[0] };                                                         \
        for (int i = 0; i < 128 / bits; i++) {                                                     \
            int64_t a = LANES(type, x)[i], b = LANES(type, y)[i];                                  \
            out[i] = result;                                                                       \
        }                                                                                          \
        return (Vector)out;                                                                        \
    }

INLINE Vector choose(Vector mask, Vector yes, Vector no) { return (mask & yes) | (~mask & no); }

#define SIGNED_OPERATIONS(type)                                                                    \
    LANE_WISE(add, type, saturate(a + b, bits))                                                    \
    LANE_WISE(subtract, type, saturate(a - b, bits))                                               \
    INLINE Vector equal_##type(Vector x, Vector y) {                                               \
        return (Vector)(LANES(type, x) == LANES(type, y));                                         \
    }                                                                                              \
    INLINE Vector less_##type(Vector x, Vector y) {                                                \
        return (Vector)(LANES(type, x) < LANES(type, y));                                          \
    }                                                                                              \
    INLINE Vector min_##type(Vector x, Vector y) { return choose(less_##type(x, y), x, y); }       \
    INLINE Vector max_##type(Vector x, Vector y) { return choose(less_##type(x, y), y, x); }
SIGNED_OPERATIONS(s8)
SIGNED_OPERATIONS(s16)
SIGNED_OPERATIONS(s32)

/* Products floor and wrap. Silicon gives zero for a shift of 32, whatever the sign. */
#define MULTIPLY(type) LANE_WISE(multiply, type, shift < 32 ? a * b >> shift : 0, uint32_t shift)
MULTIPLY(s8)
MULTIPLY(u8)
MULTIPLY(s16)
MULTIPLY(u16)

LANE_WISE(leak, s8, a > 0 ? a : a * b >> shift, uint32_t shift)
LANE_WISE(leak, s16, a > 0 ? a : a * b >> shift, uint32_t shift)

/* `part` picks the low or high two numbers, and from 2 up takes the conjugate of x. */
static inline Vector multiply_complex(Vector old, Vector x, Vector y, int part, uint32_t shift) {
    s16_lanes out = LANES(s16, old), a = LANES(s16, x), b = LANES(s16, y);
    for (int i = part % 2 * 4; i < part % 2 * 4 + 4; i += 2) {
        int64_t real = a[i], imaginary = part < 2 ? a[i + 1] : -a[i + 1];
        out[i] = (real * b[i] - imaginary * b[i + 1]) >> shift;
        out[i + 1] = (real * b[i + 1] + imaginary * b[i]) >> shift;
    }
    return (Vector)out;
}

INLINE Vector shift_right_32(Vector x, uint32_t shift) {
    return shift < 32 ? (Vector)(LANES(s32, x) >> (int32_t)shift) : (Vector){0};
}

/* The manual says that an overflow wraps, but at a shift of 32, the only one measured, silicon
 * saturates. Either answer for a smaller shift might differ from the chip's, so none is given. */
static inline Vector shift_left_32(Core *core, Vector x) {
    for (int i = 0; i < 4; i++) {
        int64_t exact = (int32_t)x[i] * (INT64_C(1) << MIN(core->sar, 32));
        x[i] = saturate(exact, 32);
        if (core->sar < 32 && (int32_t)x[i] != exact)
            stop(core, "ee.vsl.32 overflows, and what silicon then gives is not known");
    }
    return x;
}

INLINE Vector broadcast(uint32_t value, uint32_t size) {
    uint32_t word = size == 1   ? (value & 0xff) * 0x01010101
                    : size == 2 ? (value & 0xffff) * 0x10001
                                : value;
    return (Vector){word, word, word, word};
}

INLINE Vector with_half(Vector x, int half, Vector replacement) {
    u64_lanes out = LANES(u64, x);
    out[half] = LANES(u64, replacement)[0];
    return (Vector)out;
}

/* The 16 bytes that start `offset` bytes, up to 16, into the pair. */
INLINE Vector window(Vector low, Vector high, uint32_t offset) {
    Vector pair[] = {low, high}, out;
    memcpy(&out, (uint8_t *)pair + offset, sizeof out);
    return out;
}

INLINE void shift_pair_down(Vector *low, Vector *high, uint32_t bytes) {
    *low = window(*low, *high, bytes);
    *high = window(*high, (Vector){0}, bytes);
}

INLINE void shift_pair_up(Vector *low, Vector *high, uint32_t bytes) {
    *high = window(*low, *high, 16 - bytes);
    *low = window((Vector){0}, *low, 16 - bytes);
}

INLINE void interleave(Vector *low, Vector *high, uint32_t size, bool undo) {
    Vector in[] = {*low, *high}, out[2];
    for (uint32_t i = 0; i < 32 / size; i++) {
        uint32_t mixed = i * size, apart = i % 2 * 16 + i / 2 * size;
        memcpy((uint8_t *)out + (undo ? apart : mixed), (uint8_t *)in + (undo ? mixed : apart),
               size);
    }
    *low = out[0];
    *high = out[1];
}

INLINE void zip(Vector *low, Vector *high, uint32_t size) { interleave(low, high, size, false); }
INLINE void unzip(Vector *low, Vector *high, uint32_t size) { interleave(low, high, size, true); }

/* Silicon drops an address's low bits without a word. */
INLINE uint8_t *access_vector(Core *core, uint32_t address, uint32_t size, bool writing) {
    if (RARELY(address & (size - 1)) && settings.trap_unaligned)
        stop(core, "vector access of %u bytes at unaligned address 0x%08x", size, address);
    return access_aligned(core, address & ~(size - 1), size, writing);
}

INLINE Vector load_vector(Core *core, uint32_t address, uint32_t size) {
    Vector value = {0};
    memcpy(&value, access_vector(core, address, size, false), size);
    return value;
}

INLINE Vector load_broadcast(Core *core, uint32_t address, uint32_t size) {
    uint32_t value = 0;
    memcpy(&value, access_vector(core, address, size, false), size);
    return broadcast(value, size);
}

INLINE void store_vector(Core *core, uint32_t address, uint32_t size, Vector value) {
    memcpy(access_vector(core, address, size, true), &value, size);
}

#endif
