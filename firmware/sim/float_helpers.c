/* Division and square root, correctly rounded, which the FPU has no single instruction for. */
#include <math.h>
#include <stdint.h>

#define SIGN 0x80000000u
#define INFINITE 0x7f800000u
#define HIDDEN_BIT 0x00800000u

typedef union {
    float value;
    uint32_t bits;
} Float;

/* A positive number is `mantissa`, from 2^23 up, times 2^(exponent - 150). */
static uint32_t unpack(uint32_t bits, int *exponent) {
    *exponent = bits >> 23;
    if (*exponent)
        return (bits & (HIDDEN_BIT - 1)) | HIDDEN_BIT;
    int shift = __builtin_clz(bits) - 8;
    *exponent = 1 - shift;
    return bits << shift;
}

/* Round a mantissa that has one extra bit to the nearest, and ties to even. */
static uint32_t pack(uint32_t mantissa, int exponent, int inexact) {
    if (exponent >= 255)
        return INFINITE;
    if (exponent < 1) {
        int shift = exponent < -25 ? 26 : 1 - exponent;
        inexact |= mantissa << (32 - shift) != 0;
        mantissa >>= shift;
        exponent = 1;
    }
    uint32_t bits = ((uint32_t)(exponent - 1) << 23) + (mantissa >> 1);
    return bits + (mantissa & (inexact | bits) & 1);
}

static uint32_t divide_magnitudes(uint32_t dividend, uint32_t divisor) {
    if (dividend - 1 >= INFINITE - 1 || divisor - 1 >= INFINITE - 1) {
        if (dividend > INFINITE || divisor > INFINITE || dividend == divisor)
            return (Float){NAN}.bits;
        return dividend > divisor ? INFINITE : 0;
    }
    int top_exponent, bottom_exponent;
    uint32_t top = unpack(dividend, &top_exponent), bottom = unpack(divisor, &bottom_exponent);
    if (top < bottom) {
        top <<= 1;
        top_exponent--;
    }
    uint32_t quotient = 1, remainder = top - bottom;
    for (int digit = 0; digit < 3; digit++) {
        uint32_t next = (remainder << 8) / bottom;
        remainder = (remainder << 8) - next * bottom;
        quotient = quotient << 8 | next;
    }
    return pack(quotient, top_exponent - bottom_exponent + 127, remainder != 0);
}

float __divsf3(float dividend, float divisor) {
    uint32_t top = (Float){dividend}.bits, bottom = (Float){divisor}.bits;
    uint32_t bits = divide_magnitudes(top & ~SIGN, bottom & ~SIGN) | ((top ^ bottom) & SIGN);
    return (Float){.bits = bits}.value;
}

float sqrtf(float x) {
    uint32_t bits = (Float){x}.bits;
    if (bits - 1 >= INFINITE - 1)
        return bits > SIGN ? NAN : x;
    int exponent;
    uint32_t remainder = unpack(bits, &exponent);
    remainder <<= exponent & 1 ? 1 : 2;
    uint32_t root = 0;
    for (uint32_t bit = HIDDEN_BIT << 1; bit; bit >>= 1, remainder <<= 1) {
        if (remainder >= 2 * root + bit) {
            remainder -= 2 * root + bit;
            root += bit;
        }
    }
    return (Float){.bits = pack(root, (exponent + 127) >> 1, remainder != 0)}.value;
}
