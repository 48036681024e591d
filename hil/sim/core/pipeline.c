/* One core's loop: fetch, wait for operands, run, and follow jumps and hardware loops. */
#include "memory.h"

enum { MASKS = LAST_STAGE - 1 };

static __attribute__((noinline)) void decode_in_place(Core *core, uint32_t pc, Decoded *decoded) {
    const Region *region = pc >= flash_code.start ? &flash_code : &iram;
    core->pc = pc;
    if (!holds(region, pc, 1))
        stop(core, "ran past the end of the code");
    uint32_t word;
    memcpy(&word, bytes_at(region, pc), sizeof word);
    if (!decode_word(word, decoded))
        stop(core, "unknown instruction, starting %02x %02x %02x", word & 255, word >> 8 & 255,
             word >> 16 & 255);
    decoded->last_line = region == &iram ? 1 : (pc + decoded->length - 1) / CODE_LINE_BYTES;
}

INLINE Decoded *instruction_at(Core *core, uint32_t pc) {
    const Region *region = pc >= flash_code.start ? &flash_code : &iram;
    if (RARELY(!holds(region, pc, 1)))
        stop(core, "jump to 0x%08x, where there is no code", pc);
    Decoded *decoded = &region->decoded[pc - region->start];
    if (RARELY(!decoded->run))
        decode_in_place(core, pc, decoded);
    return decoded;
}

static void fetch(Core *core, const Decoded *decoded) {
    uint32_t pc = core->pc;
    if (pc >= flash_code.start) {
        uint32_t first_line = pc / CODE_LINE_BYTES;
        if (first_line != decoded->last_line && first_line != core->fetched_line)
            touch_code(core, pc);
        touch_code(core, MAX(pc, decoded->last_line * CODE_LINE_BYTES));
    }
    core->fetched_line = decoded->last_line;
}

void total_cycles(const Core *core, uint64_t totals[CYCLE_KINDS]) {
    memcpy(totals, core->stalls, sizeof core->stalls);
    totals[ISSUE] = core->now - core->idle - totals[INTERLOCK] - totals[BRANCH] - totals[MEMORY];
}

/* Book the cycles since the last jump to the current instruction, which is in their function. */
void attribute_cycles(Core *core) {
    Decoded *decoded = instruction_at(core, core->pc);
    if (!decoded->profile)
        decoded->profile = allocate(CYCLE_KINDS, sizeof *decoded->profile);
    uint64_t totals[CYCLE_KINDS];
    total_cycles(core, totals);
    for (int kind = 0; kind < CYCLE_KINDS; kind++) {
        decoded->profile[kind] += totals[kind] - core->profiled[kind];
        core->profiled[kind] = totals[kind];
    }
}

INLINE void pass_one_cycle(uint64_t unready[MASKS]) {
    for (int i = 0; i < MASKS; i++)
        unready[i] = i + 1 < MASKS ? unready[i + 1] : 0;
}

INLINE void lose_cycles(Core *core, int cycles, uint64_t unready[MASKS]) {
    stall(core, BRANCH, cycles);
    while (cycles--)
        pass_one_cycle(unready);
}

INLINE Decoded *land(Core *core, uint32_t target, uint64_t unready[MASKS]) {
    Decoded *decoded = instruction_at(core, target);
    if (target % 4 + decoded->length > 4)
        lose_cycles(core, CYCLES_SPLIT_TARGET, unready);
    return decoded;
}

void run_core(Core *core) {
    uint64_t unready[MASKS];
    for (int i = 0; i < MASKS; i++)
        unready[i] = core->unready[i];
    uint32_t pc = core->pc;
    Decoded *decoded = instruction_at(core, pc);

    while (core->now < core->run_until) {
        if (RARELY(!decoded->run))
            decode_in_place(core, pc, decoded);
        core->pc = pc;
        if (decoded->last_line != core->fetched_line)
            fetch(core, decoded);
        while (RARELY((decoded->reads[0] & unready[0]) | (decoded->reads[1] & unready[1]))) {
            stall(core, INTERLOCK, 1);
            pass_one_cycle(unready);
        }

        decoded->run(core, decoded);
        core->now++;
        pass_one_cycle(unready);
        for (int i = 0; i < MASKS; i++)
            unready[i] |= decoded->unready[i];
        pc += decoded->length;
        decoded += decoded->length;

        if (RARELY(core->bubbles)) {
            for (uint32_t i = 0; i < MIN(core->bubbles, MASKS); i++)
                pass_one_cycle(unready);
            core->bubbles = 0;
            if (core->jumped) {
                core->jumped = false;
                if (profiling)
                    attribute_cycles(core);
                pc = core->jump_target;
                decoded = land(core, pc, unready);
                continue;
            }
        }
        if (RARELY(pc == core->loop_end) && core->loop_count) {
            core->loop_count--;
            if (core->loop_is_new)
                lose_cycles(core, CYCLES_FIRST_LOOP_BACK, unready);
            core->loop_is_new = false;
            pc = core->loop_begin;
            decoded = land(core, pc, unready);
        }
    }

    core->pc = pc;
    for (int i = 0; i < MASKS; i++)
        core->unready[i] = unready[i];
}
