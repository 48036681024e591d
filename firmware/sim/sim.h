/* What a program can ask of the simulator. It starts at `int main(void)` on core 0. */
#ifndef SIM_H
#define SIM_H

#include <stddef.h>
#include <stdint.h>

/* A core's running totals. Every cycle that it has run is in exactly one of them. */
typedef struct sim_counters {
    uint64_t issue;     /* one for each instruction */
    uint64_t interlock; /* waiting for an operand or a slow unit */
    uint64_t branch;    /* jumps, calls, loop set-up and register windows */
    uint64_t memory;    /* waiting for flash, PSRAM or the preload engine */
} sim_counters_t;

/* Waits for standard input and returns up to `size` bytes of it, or 0 at its end. Like sim_write,
 * it takes no simulated time for the transfer and leaves the caches alone. */
size_t sim_read(void *buffer, size_t size);

/* Writes to standard output, unbuffered. */
void sim_write(const void *buffer, size_t size);

/* Ends the program, on both cores. */
_Noreturn void sim_exit(int code);

/* Cycles since reset. The low 32 bits are CCOUNT. */
uint64_t sim_cycles(void);

/* The calling core's totals. */
void sim_counters(sim_counters_t *counters);

/* Writes back and empties both caches, in no time, so that what follows runs cold. */
void sim_flush_caches(void);

/* Starts function(argument) on core 1, after waiting for any earlier one to return. */
void sim_start_core1(void (*function)(void *), void *argument);

/* The ROM's preload of flash or PSRAM into the data cache, which runs in the background. `size` is
 * at most the cache's, and `order` is 0 for rising addresses. Pass End what Start returned. */
uint32_t Cache_Start_DCache_Preload(uint32_t addr, uint32_t size, uint32_t order);
uint32_t Cache_DCache_Preload_Done(void);
void Cache_End_DCache_Preload(uint32_t autoload);

#endif
