/* What emx-onnx-cgen's C needs beyond the simulator's library. These are inline and skip the
 * special cases, so that the peer is not charged for a slow library. */
#pragma once

#include_next <math.h>
#include <stdint.h>

#define LN_2 0.69314718f

typedef union {
    float real;
    int32_t bits;
} float_bits_t;

static inline float fmaxf(float x, float y) { return x > y ? x : y; }

static inline float fminf(float x, float y) { return x < y ? x : y; }

/* Adding 1.5 * 2^23 rounds the fraction away, for any x within 2^22. */
static inline float nearbyintf(float x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

static inline float expf(float x) {
    x = fminf(fmaxf(x, -87), 88);
    float twos = nearbyintf(x * (1 / LN_2)), r = x - twos * LN_2;
    float_bits_t power = {.bits = ((int32_t)twos + 127) << 23};
    float tail = 1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)));
    return power.real * (1 + r * (1 + r * (1.f / 2 + r * tail)));
}

static inline float logf(float x) {
    float_bits_t number = {x}, root_half = {0.70710678f};
    int32_t twos = (number.bits - root_half.bits) >> 23;
    number.bits -= twos * (1 << 23);
    float s = (number.real - 1) / (number.real + 1), square = s * s;
    return twos * LN_2 + s * (2 + square * (2.f / 3 + square * (2.f / 5 + square * (2.f / 7))));
}
