#include "accumulators.h"

enum { WIDE_LANE_BYTES = 5, NARROW_MASK = 0xfffff };

void unsimulated(Core *core) { stop(core, "PIE's FFT instructions are not simulated"); }

/* Each form is a view of the same eight groups of 40 bits. */
static uint64_t read_group(const Qacc *qacc, int group) {
    uint64_t bits;
    switch (qacc->form) {
    case QACC_PACKED:
        memcpy(&bits, qacc->packed + group * WIDE_LANE_BYTES, sizeof bits);
        return bits;
    case QACC_S8:
    case QACC_U8:
        return (uint64_t)qacc->narrow[2 * group + 1] << 20 |
               (qacc->narrow[2 * group] & NARROW_MASK);
    default:
        return qacc->wide[group];
    }
}

void convert_qacc(Qacc *qacc, QaccForm form) {
    for (int group = 0; group < 8; group++) {
        uint64_t bits = read_group(qacc, group) & ACCX_MASK;
        switch (form) {
        case QACC_PACKED:
            memcpy(qacc->packed + group * WIDE_LANE_BYTES, &bits, sizeof bits);
            break;
        case QACC_S8:
            qacc->narrow[2 * group] = sign_extend(bits, 20);
            qacc->narrow[2 * group + 1] = sign_extend(bits >> 20, 20);
            break;
        case QACC_U8:
            qacc->narrow[2 * group] = bits & NARROW_MASK;
            qacc->narrow[2 * group + 1] = bits >> 20;
            break;
        case QACC_S16:
            qacc->wide[group] = sign_extend(bits, 40);
            break;
        case QACC_U16:
            qacc->wide[group] = bits;
        }
    }
    qacc->form = form;
}

static void *user_word(Core *core, UserRegister state, int word) {
    switch (state) {
    case USER_ACCX:
        return (uint8_t *)&core->accx + 4 * word;
    case USER_QACC_H:
    case USER_QACC_L:
        return qacc_bytes(core, state == USER_QACC_H, 4 * word);
    case USER_SAR_BYTE:
        return &core->sar_byte;
    case USER_FFT_BIT_WIDTH:
        return &core->fft_bit_width;
    default:
        return (uint8_t *)&core->ua_state + 4 * word;
    }
}

uint32_t read_user(Core *core, UserRegister state, int word) {
    uint32_t value;
    memcpy(&value, user_word(core, state, word), sizeof value);
    return value;
}

void write_user(Core *core, UserRegister state, int word, uint32_t value) {
    memcpy(user_word(core, state, word), &value, sizeof value);
    core->accx &= ACCX_MASK;
    core->sar_byte &= 15;
    core->fft_bit_width &= 15;
}
