/* The run-time in the simulator. */
#include <stdbool.h>

#include "hil_port.h"
#include "sim.h"

/* Core 1 polls for work while a model runs, and halts while core 0 waits for the host. */
static void (*volatile second_work)(void *);
static void *volatile second_argument;
static volatile bool second_wanted, second_awake;

HIL_IN_SRAM static void poll_for_work(void *unused) {
    (void)unused;
    while (second_wanted) {
        if (second_work) {
            second_work(second_argument);
            second_work = NULL;
        }
    }
    second_awake = false;
}

HIL_IN_SRAM void hil_port_start_second_core(void *user, void (*work)(void *), void *argument) {
    (void)user;
    second_argument = argument;
    second_work = work;
    if (!second_wanted) {
        second_wanted = second_awake = true;
        sim_start_core1(poll_for_work, NULL);
    }
}

HIL_IN_SRAM void hil_port_join_second_core(void *user) {
    (void)user;
    while (second_work) {
    }
}

hil_timing hil_port_timing(void) { return HIL_SIMULATED; }

void hil_port_settings(hil_settings *settings) { (void)settings; }

HIL_IN_SRAM void hil_port_cycles(hil_cycles *cycles) {
    _Static_assert(sizeof(hil_cycles) == sizeof(sim_counters_t), "both have the same four kinds");
    sim_counters((sim_counters_t *)cycles);
}

HIL_IN_SRAM void hil_port_flush_caches(void) { sim_flush_caches(); }

size_t hil_port_read(uint8_t *data, size_t size) {
    second_wanted = false;
    while (second_awake) {
    }
    size_t count = sim_read(data, size);
    if (count == 0)
        sim_exit(0);
    return count;
}

void hil_port_write(const uint8_t *data, size_t size) { sim_write(data, size); }

int main(void) { hil_serve(); }
