/* The 64-bit operations that compilers leave to libgcc, under the names that they call. */
#include <stdint.h>

static uint64_t join(uint32_t high, uint32_t low) { return (uint64_t)high << 32 | low; }

uint64_t __ashldi3(uint64_t value, int count) {
    uint32_t high = value >> 32, low = value;
    if (count >= 32)
        return join(low << (count - 32), 0);
    return join(high << count | low >> 1 >> (31 - count), low << count);
}

uint64_t __lshrdi3(uint64_t value, int count) {
    uint32_t high = value >> 32, low = value;
    if (count >= 32)
        return high >> (count - 32);
    return join(high >> count, low >> count | high << 1 << (31 - count));
}

int64_t __ashrdi3(int64_t value, int count) {
    return value < 0 ? ~__lshrdi3(~value, count) : __lshrdi3(value, count);
}

uint64_t __udivdi3(uint64_t dividend, uint64_t divisor) {
    /* A zero divisor comes this way too, so that the hardware faults. */
    if ((dividend | divisor) >> 32 == 0 || divisor == 0)
        return (uint32_t)dividend / (uint32_t)divisor;
    if (dividend < divisor)
        return 0;
    int steps = __builtin_clzll(divisor) - __builtin_clzll(dividend);
    uint64_t quotient = 0;
    for (divisor <<= steps; steps >= 0; steps--, divisor >>= 1) {
        quotient <<= 1;
        if (dividend >= divisor) {
            dividend -= divisor;
            quotient |= 1;
        }
    }
    return quotient;
}

uint64_t __umoddi3(uint64_t dividend, uint64_t divisor) {
    return dividend - __udivdi3(dividend, divisor) * divisor;
}

static uint64_t magnitude(int64_t value) { return value < 0 ? -(uint64_t)value : (uint64_t)value; }

int64_t __divdi3(int64_t dividend, int64_t divisor) {
    uint64_t quotient = __udivdi3(magnitude(dividend), magnitude(divisor));
    return (dividend ^ divisor) < 0 ? -quotient : quotient;
}

int64_t __moddi3(int64_t dividend, int64_t divisor) {
    uint64_t remainder = __umoddi3(magnitude(dividend), magnitude(divisor));
    return dividend < 0 ? -remainder : remainder;
}

float __floatundisf(uint64_t value) {
    if (value >> 32 == 0)
        return (uint32_t)value;
    /* Keep 32 bits, the lowest of them set if any below it was, so that it rounds only once. */
    int dropped = 32 - __builtin_clz(value >> 32);
    uint32_t kept = value >> dropped | (value << (64 - dropped) != 0);
    return (float)kept * (float)(1u << (dropped - 1)) * 2.0f;
}

float __floatdisf(int64_t value) {
    float result = __floatundisf(magnitude(value));
    return value < 0 ? -result : result;
}

uint64_t __fixunssfdi(float value) {
    uint32_t high = value * 0x1p-32f;
    return join(high, value - (float)high * 0x1p32f);
}

int64_t __fixsfdi(float value) { return value < 0 ? -__fixunssfdi(-value) : __fixunssfdi(value); }
