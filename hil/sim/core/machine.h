/* The state of the simulated chip, and what its parts ask of each other. */
#ifndef MACHINE_H
#define MACHINE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "timing.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define INLINE static inline __attribute__((always_inline))
#define NEVER UINT64_MAX

enum { MOST_OPERANDS = 8, MOST_FIELDS = 10, MOST_FRAMES = 4096, CODE_LINE_BYTES = 32 };

/* The command line's NAME=VALUE settings; memory_map.py and timing.py explain them. */
// clang-format off
#define SETTINGS(X) \
    X(iram_start) X(iram_shared_start) X(iram_end) X(sram_start) X(sram_end) X(flash_code_start) \
    X(flash_data_start) X(flash_bytes) X(psram_start) X(psram_bytes) X(dcache_bytes) \
    X(dcache_line_bytes) X(dcache_ways) X(icache_bytes) X(icache_ways) X(flash_line_cycles) \
    X(psram_line_cycles) X(code_line_cycles) X(write_back_cycles) X(flash_first_cycles) \
    X(psram_first_cycles) X(code_first_cycles) X(cycle_limit) X(trap_unaligned)
// clang-format on
#define DECLARE_SETTING(name) uint64_t name;
typedef struct {
    SETTINGS(DECLARE_SETTING)
} Settings;
extern Settings settings;

typedef uint32_t Vector __attribute__((vector_size(16)));

/* The order is that of sim_counters_t. */
typedef enum { ISSUE, INTERLOCK, BRANCH, MEMORY, CYCLE_KINDS } CycleKind;

/* QACC is kept in the form in which it was last used, since sums far outnumber changes of form. */
typedef enum { QACC_PACKED, QACC_S8, QACC_U8, QACC_S16, QACC_U16 } QaccForm;
typedef struct {
    _Alignas(64) int32_t narrow[16];
    int64_t wide[8];
    uint8_t packed[48]; /* the low half, the high half, and room to read a word at a time */
    QaccForm form;
} Qacc;

typedef struct Core {
    uint32_t *a; /* the current window */
    uint32_t pc, sar, loop_begin, loop_end, loop_count;
    uint32_t f[16], m[4];
    bool b[16];
    int64_t acc;
    uint32_t threadptr, compare_value;

    Vector q[8], ua_state;
    Qacc qacc;
    uint64_t accx; /* 40 bits, not sign-extended */
    uint32_t sar_byte, fft_bit_width;

    uint64_t now, run_until, idle, stalls[CYCLE_KINDS];
    uint64_t unready[LAST_STAGE - 1]; /* registers that cannot be read in 1, 2, ... cycles */
    uint32_t bubbles, jump_target, fetched_line;
    bool jumped, loop_is_new, running;
    uint64_t profiled[CYCLE_KINDS];

    /* Windows slide along one long array; windows.c says which of them are in the 64 registers. */
    uint32_t call_size, stack_limit, depth, oldest_resident;
    uint32_t frame_starts[MOST_FRAMES];
    uint32_t registers[MOST_FRAMES * 12 + 16];
} Core;
extern Core cores[2];

typedef struct Decoded Decoded;
typedef void Handler(Core *core, const Decoded *decoded);
struct Decoded {
    Handler *run;
    uint32_t length, last_line;
    int32_t operands[MOST_OPERANDS];
    uint64_t reads[2];                /* registers read in stages 1 and 2 */
    uint64_t unready[LAST_STAGE - 1]; /* what it adds to the core's masks */
    uint64_t *profile;
};

typedef struct {
    uint8_t positions[18], width, is_signed, step, first_register, read_stage, write_stage;
} Field;

typedef struct {
    const char *mnemonic;
    Handler *run;
    uint32_t mask, match, length, operand_count;
    Field fields[MOST_FIELDS];
} Format;
extern const Format formats[];

/* main.c */
_Noreturn void stop(const Core *core, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
_Noreturn void finish(Core *core, int code);
void *allocate(size_t count, size_t size);
void restart_cycle_limit(const Core *core);
extern bool profiling;

/* decode.c */
const Format *decode_word(uint32_t word, Decoded *decoded);

/* pipeline.c */
void run_core(Core *core);
void total_cycles(const Core *core, uint64_t totals[CYCLE_KINDS]);
void attribute_cycles(Core *core);

/* windows.c */
void enter_frame(Core *core, uint32_t stack_pointer);
void leave_frame(Core *core);
uint32_t move_stack(Core *core, uint32_t stack_pointer);

/* requests.c */
void serve_request(Core *core);

/* Cycles in which the whole pipeline stands still. */
INLINE void stall(Core *core, CycleKind kind, uint64_t cycles) {
    core->now += cycles;
    core->stalls[kind] += cycles;
}

/* Cycles in which nothing issues, while earlier instructions go on to finish. */
INLINE void bubble(Core *core, CycleKind kind, uint32_t cycles) {
    stall(core, kind, cycles);
    core->bubbles += cycles;
}

INLINE void jump(Core *core, uint32_t target) {
    core->jump_target = target;
    core->jumped = true;
    bubble(core, BRANCH, CYCLES_JUMP - 1);
}

#endif
