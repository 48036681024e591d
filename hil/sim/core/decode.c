/* From an instruction's bits to its handler, its operands and the registers that it waits for. */
#include "machine.h"

static int32_t field_value(const Field *field, uint32_t word) {
    int32_t value = 0;
    for (int bit = 0; bit < field->width; bit++)
        value |= (word >> field->positions[bit] & 1) << bit;
    if (field->is_signed && value >> (field->width - 1))
        value -= 1 << field->width;
    return value * field->step;
}

const Format *decode_word(uint32_t word, Decoded *decoded) {
    const Format *format = formats;
    while (format->run && (word & format->mask) != format->match)
        format++;
    if (!format->run)
        return NULL;

    *decoded = (Decoded){.run = format->run, .length = format->length};
    for (uint32_t i = 0; i < MOST_FIELDS; i++) {
        const Field *field = &format->fields[i];
        int32_t value = field_value(field, word);
        if (i < format->operand_count)
            decoded->operands[i] = value;
        uint64_t bit = UINT64_C(1) << ((field->first_register + value) & 63);
        if (field->read_stage)
            decoded->reads[field->read_stage - 1] |= bit;
        for (int stage = 2; stage <= field->write_stage; stage++)
            decoded->unready[stage - 2] |= bit;
    }
    return format;
}
