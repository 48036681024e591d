/* The special registers that an application reads and writes with rsr and wsr. */
#include "effects.h"

enum {
    LBEG = 0,
    LEND = 1,
    LCOUNT = 2,
    SAR = 3,
    BR = 4,
    SCOMPARE1 = 12,
    ACCLO = 16,
    ACCHI = 17,
    M0 = 32,
    M3 = 35,
    CPENABLE = 224,
    CCOUNT = 234,
    PRID = 235,
};

static uint32_t *plain_register(Core *core, uint32_t number) {
    switch (number) {
    case LBEG:
        return &core->loop_begin;
    case LEND:
        return &core->loop_end;
    case LCOUNT:
        return &core->loop_count;
    case SAR:
        return &core->sar;
    case SCOMPARE1:
        return &core->compare_value;
    case M0 ... M3:
        return &core->m[number - M0];
    default:
        stop(core, "special register %u is not simulated", number);
    }
}

uint32_t read_special(Core *core, uint32_t number) {
    uint32_t booleans = 0;
    switch (number) {
    case BR:
        for (int i = 0; i < 16; i++)
            booleans |= core->b[i] << i;
        return booleans;
    case ACCLO:
        return core->acc;
    case ACCHI:
        return core->acc >> 32;
    case CPENABLE:
        return 0xff;
    case CCOUNT:
        return core->now;
    case PRID:
        return core == &cores[0] ? 0xcdcd : 0xabab;
    default:
        return *plain_register(core, number);
    }
}

void write_special(Core *core, uint32_t number, uint32_t value) {
    switch (number) {
    case BR:
        for (int i = 0; i < 16; i++)
            core->b[i] = value >> i & 1;
        break;
    case ACCLO:
        core->acc += (int64_t)value - (uint32_t)core->acc;
        break;
    case ACCHI:
        core->acc = sign_extend((uint64_t)value << 32 | (uint32_t)core->acc, 40);
        break;
    default:
        *plain_register(core, number) = number == SAR ? value & 63 : value;
    }
}
