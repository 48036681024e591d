/* The simulator's half of firmware/sim/sim.h. */
#include <stdio.h>
#include <unistd.h>

#include "memory.h"
#include "requests.h"

static uint32_t read_input(Core *core, uint32_t address, uint32_t size) {
    if (size == 0)
        return 0;
    ssize_t count = read(STDIN_FILENO, access_untimed(core, address, size, true), size);
    if (count < 0)
        stop(core, "standard input cannot be read");
    /* Only real input counts, or a program that polls a closed input would run for ever. */
    if (count > 0)
        restart_cycle_limit(core);
    return count;
}

static void write_output(Core *core, uint32_t address, uint32_t size) {
    if (size == 0)
        return;
    if (fwrite(access_untimed(core, address, size, false), size, 1, stdout) != 1 || fflush(stdout))
        stop(core, "standard output cannot be written");
}

static bool start_second_core(Core *core, uint32_t function, uint32_t argument, uint32_t entry) {
    Core *second = &cores[1];
    if (second->running)
        return false;
    uint64_t now = MAX(core->now, second->now);
    second->idle += now - second->now;
    second->now = now;
    second->pc = entry;
    second->a[4] = function;
    second->a[6] = argument;
    second->running = true;
    core->run_until = 0;
    return true;
}

static void request_preload(Core *core, uint32_t address, uint32_t size, uint32_t order) {
    stall(core, MEMORY, CYCLES_PRELOAD_START);
    if (size == 0)
        return;
    if (size > settings.dcache_bytes)
        stop(core, "preload of %u bytes, more than the data cache holds", size);
    if (!holds(&flash_data, address, size) && !holds(&psram, address, size))
        stop(core, "preload of %u bytes at 0x%08x, outside flash and PSRAM", size, address);
    start_preload(core, address, size, order != 0);
}

void serve_request(Core *core) {
    uint32_t *a = core->a;
    uint64_t totals[CYCLE_KINDS];
    switch (a[7]) {
    case REQUEST_EXIT:
        finish(core, a[2]);
    case REQUEST_READ:
        a[2] = read_input(core, a[2], a[3]);
        break;
    case REQUEST_WRITE:
        write_output(core, a[2], a[3]);
        break;
    case REQUEST_CYCLES:
        a[2] = core->now;
        a[3] = core->now >> 32;
        break;
    case REQUEST_COUNTERS:
        total_cycles(core, totals);
        memcpy(access_untimed(core, a[2], sizeof totals, true), totals, sizeof totals);
        break;
    case REQUEST_FLUSH_CACHES:
        flush_caches(core);
        break;
    case REQUEST_SET_STACK_LIMIT:
        core->stack_limit = a[2];
        break;
    case REQUEST_START_CORE1:
        a[5] = start_second_core(core, a[2], a[3], a[4]);
        break;
    case REQUEST_HALT_CORE:
        if (profiling)
            attribute_cycles(core);
        core->running = false;
        core->run_until = 0;
        break;
    case REQUEST_PRELOAD_START:
        request_preload(core, a[2], a[3], a[4]);
        a[2] = 0; /* automatic preload was off */
        break;
    case REQUEST_PRELOAD_DONE:
        stall(core, MEMORY, CYCLES_PRELOAD_POLL);
        a[2] = preload_done(core);
        break;
    case REQUEST_PRELOAD_END:
        stall(core, MEMORY, CYCLES_PRELOAD_POLL);
        break;
    default:
        stop(core, "unknown request %u", a[7]);
    }
}
