/* simulator ELF [profile=FILE] NAME=VALUE...   runs a program
 * simulator --decode                           names the instruction in each hexadecimal word read
 *
 * The last line of standard error says how a run ended; hil/sim/run.py reads it. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "memory.h"

enum { STOPPED_STATUS = 125 };

Settings settings;
Core cores[2];
bool profiling;
static const char *profile_path;
static uint64_t deadline;

void stop(const Core *core, const char *format, ...) {
    if (core)
        fprintf(stderr, "stopped core=%d pc=0x%08x: ", (int)(core - cores), core->pc);
    else
        fprintf(stderr, "refused: ");
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\n");
    exit(STOPPED_STATUS);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        stop(NULL, "the host is out of memory");
    return memory;
}

static void print_cycles(FILE *file, const uint64_t cycles[CYCLE_KINDS]) {
    for (int kind = 0; kind < CYCLE_KINDS; kind++)
        fprintf(file, " %" PRIu64, cycles[kind]);
    fprintf(file, "\n");
}

static void write_profile(void) {
    FILE *file = fopen(profile_path, "w");
    if (!file)
        stop(NULL, "the profile cannot be written");
    const Region *regions[] = {&iram, &flash_code};
    for (int i = 0; i < 2; i++) {
        for (uint32_t offset = 0; offset < regions[i]->size; offset++) {
            if (regions[i]->decoded[offset].profile) {
                fprintf(file, "%u", regions[i]->start + offset);
                print_cycles(file, regions[i]->decoded[offset].profile);
            }
        }
    }
    if (fclose(file) != 0)
        stop(NULL, "the profile cannot be written");
}

void finish(Core *core, int code) {
    if (profiling) {
        for (int i = 0; i < 2; i++)
            if (cores[i].running)
                attribute_cycles(&cores[i]);
        write_profile();
    }
    uint64_t totals[CYCLE_KINDS];
    total_cycles(&cores[0], totals);
    fprintf(stderr, "finished %d %" PRIu64, code, core->now);
    print_cycles(stderr, totals);
    exit(code);
}

void restart_cycle_limit(const Core *core) { deadline = core->now + settings.cycle_limit; }

static void read_setting(const char *text) {
    if (strncmp(text, "profile=", strlen("profile=")) == 0) {
        profile_path = text + strlen("profile=");
        profiling = true;
        return;
    }
#define READ_SETTING(name)                                                                         \
    if (sscanf(text, #name "=%" SCNu64, &settings.name) == 1)                                      \
        return;
    SETTINGS(READ_SETTING)
    stop(NULL, "unknown setting %s", text);
}

static int decode_input(void) {
    uint32_t word;
    while (scanf("%" SCNx32, &word) == 1) {
        Decoded decoded;
        const Format *format = decode_word(word, &decoded);
        printf("%s", format ? format->mnemonic : "unknown");
        for (uint32_t i = 0; format && i < format->operand_count; i++)
            printf(" %d", decoded.operands[i]);
        printf("\n");
    }
    return 0;
}

/* The core that is behind runs until it is a little ahead, so a run is the same every time. */
static _Noreturn void run_cores(void) {
    for (;;) {
        bool second = cores[1].running && (!cores[0].running || cores[1].now < cores[0].now);
        Core *core = &cores[second], *other = &cores[!second];
        if (!core->running)
            stop(core, "both cores have halted");
        if (core->now >= deadline)
            stop(cores[0].running ? &cores[0] : core, "ran past the limit of %" PRIu64 " cycles",
                 settings.cycle_limit);
        core->run_until = other->running ? MIN(deadline, other->now + CORE_SKEW) : deadline;
        run_core(core);
    }
}

int main(int count, char **arguments) {
    if (count < 2)
        stop(NULL, "no program was named");
    if (strcmp(arguments[1], "--decode") == 0)
        return decode_input();
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    for (int i = 2; i < count; i++)
        read_setting(arguments[i]);
    load_program(arguments[1], &cores[0]);
    create_caches();
    for (int i = 0; i < 2; i++)
        cores[i].a = cores[i].registers;
    cores[0].running = true;
    restart_cycle_limit(&cores[0]);
    run_cores();
}
