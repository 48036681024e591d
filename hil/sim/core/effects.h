/* What the effects in the integer and FPU instruction tables call. */
#ifndef EFFECTS_H
#define EFFECTS_H

#include <math.h>

#include "accumulators.h"

#define S32(value) ((int32_t)(value))
#define S64(value) ((int64_t)(int32_t)(value))
#define SIGN_BIT 0x80000000u

uint32_t read_special(Core *core, uint32_t number);
void write_special(Core *core, uint32_t number, uint32_t value);

/* For an instruction that takes several cycles in all. */
INLINE void hold(Core *core, uint32_t cycles) { bubble(core, INTERLOCK, cycles - 1); }

INLINE uint32_t divisor(Core *core, uint32_t value) {
    if (value == 0)
        stop(core, "integer division by zero");
    hold(core, CYCLES_DIVIDE);
    return value;
}

INLINE uint32_t funnel(const Core *core, uint32_t high, uint32_t low) {
    return ((uint64_t)high << 32 | low) >> core->sar;
}

INLINE uint32_t load_literal(Core *core, uint32_t address) {
    stall(core, INTERLOCK, CYCLES_LITERAL - 1);
    return load(core, address, 4);
}

INLINE uint32_t compare_and_swap(Core *core, uint32_t address, uint32_t value) {
    if (address % 4 || !holds(&sram, address, 4))
        stop(core, "s32c1i at 0x%08x, which is no aligned word of internal SRAM", address);
    hold(core, CYCLES_COMPARE_AND_SWAP);
    uint32_t old = load(core, address, 4);
    if (old == core->compare_value)
        store(core, address, 4, value);
    return old;
}

INLINE int32_t branch_constant(uint32_t index) {
    static const int32_t constants[] = {-1, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 32, 64, 128, 256};
    return constants[index];
}

INLINE uint32_t unsigned_branch_constant(uint32_t index) {
    return index < 2 ? 32768 << index : branch_constant(index);
}

INLINE void start_loop(Core *core, uint32_t count, uint32_t begin, uint32_t end, bool entered) {
    core->loop_count = count - 1;
    core->loop_begin = begin;
    core->loop_end = end;
    core->loop_is_new = true;
    if (!entered)
        jump(core, end);
}

/* `size` is how many quads of registers the callee's `entry` will hide. */
INLINE void call(Core *core, uint32_t target, uint32_t size) {
    uint32_t next = core->pc + 3;
    core->a[4 * size] = size ? size << 30 | (next & 0x3fffffff) : next;
    core->call_size = size;
    jump(core, target);
}

INLINE float F(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Hosts differ in which NaN they give. As in QEMU, it is the first one listed, made quiet. */
INLINE uint32_t float_result(float result, uint32_t first, uint32_t second, uint32_t third) {
    const uint32_t quiet = 0x7fc00000;
    if (!RARELY(isnan(result)))
        return float_bits(result);
    return quiet | (isnan(F(first))    ? first
                    : isnan(F(second)) ? second
                    : isnan(F(third))  ? third
                                       : 0);
}

INLINE double scaled(uint32_t bits, int exponent) { return (double)F(bits) * (1 << exponent); }

INLINE int32_t to_signed(double whole) {
    return whole < INT32_MIN ? INT32_MIN : whole < INT32_MAX ? (int32_t)whole : INT32_MAX;
}

INLINE uint32_t to_unsigned(double whole) {
    if (whole < 0)
        return to_signed(whole);
    return whole < UINT32_MAX ? (uint32_t)whole : UINT32_MAX;
}

#endif
