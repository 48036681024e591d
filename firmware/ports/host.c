/* The run-time as a process: standard input and output are its link, and a thread its second core.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "hil_port.h"

hil_timing hil_port_timing(void) { return HIL_UNTIMED; }

void hil_port_settings(hil_settings *settings) { (void)settings; }

void hil_port_cycles(hil_cycles *cycles) { *cycles = (hil_cycles){{0}}; }

void hil_port_flush_caches(void) {}

size_t hil_port_read(uint8_t *data, size_t size) {
    ssize_t count = read(STDIN_FILENO, data, size);
    if (count <= 0)
        exit(EXIT_SUCCESS);
    return (size_t)count;
}

void hil_port_write(const uint8_t *data, size_t size) {
    if (fwrite(data, size, 1, stdout) != 1 || fflush(stdout) != 0)
        exit(EXIT_FAILURE);
}

static pthread_t second_core;
static void (*second_work)(void *);

static void *run_second_work(void *argument) {
    second_work(argument);
    return NULL;
}

void hil_port_start_second_core(void *user, void (*work)(void *), void *argument) {
    (void)user;
    second_work = work;
    if (pthread_create(&second_core, NULL, run_second_work, argument) != 0)
        abort();
}

void hil_port_join_second_core(void *user) {
    (void)user;
    pthread_join(second_core, NULL);
}

int main(void) {
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    hil_serve();
}
