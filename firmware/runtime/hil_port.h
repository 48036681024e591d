/* All that the run-time needs from a target. A port defines these, and calls hil_serve. */
#ifndef HIL_PORT_H
#define HIL_PORT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __XTENSA__
/* What runs while the clock is running must not disturb the caches. */
#define HIL_IN_SRAM __attribute__((section(".iram1.hil")))
#define HIL_IN_PSRAM __attribute__((section(".ext_ram.bss")))
#else
#define HIL_IN_SRAM
#define HIL_IN_PSRAM
#endif

typedef enum { HIL_UNTIMED, HIL_SIMULATED, HIL_MEASURED } hil_timing;

/* Running totals of the calling core's cycles. A target that cannot tell them apart uses one. */
enum { HIL_ISSUE, HIL_INTERLOCK, HIL_BRANCH, HIL_MEMORY, HIL_CYCLE_KINDS };
typedef struct {
    uint64_t of[HIL_CYCLE_KINDS];
} hil_cycles;

hil_timing hil_port_timing(void);

/* What decides a board's speed. A port leaves it zero where it is whatever the profile says. */
typedef struct {
    uint32_t cpu_mhz, dcache_bytes, dcache_line_bytes, icache_bytes;
    uint32_t flash_mhz, flash_lines, psram_mhz, psram_lines;
} hil_settings;

void hil_port_settings(hil_settings *settings);

void hil_port_cycles(hil_cycles *cycles);

/* Writes back and empties the caches. */
void hil_port_flush_caches(void);

/* Waits for bytes, and returns how many came: from 1 to `size`. */
size_t hil_port_read(uint8_t *data, size_t size);
void hil_port_write(const uint8_t *data, size_t size);

/* As in liteemg_context. */
void hil_port_start_second_core(void *user, void (*work)(void *), void *argument);
void hil_port_join_second_core(void *user);

/* Answers the host's requests for ever. */
_Noreturn void hil_serve(void);

#endif
