/* What the application needs from a port. Only the task in liteemg_app_run calls these. */
#ifndef LITEEMG_PORT_H
#define LITEEMG_PORT_H

#include <stddef.h>

#include "liteemg_app.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Takes the outcome of each window. This is where a product acts. */
void liteemg_port_decided(const liteemg_decision *decision);

/* Feeds the watchdog. Unless `busy`, it also sleeps until more frames have been acquired, or for
 * 100 ms at most. */
void liteemg_port_idle(bool busy);

/* A clock that may wrap. */
uint32_t liteemg_port_milliseconds(void);

/* The link is a stream of bytes, which the application frames and checks. It carries no test
 * commands. Reading never waits, and returns how many bytes had come. Writing may wait for room,
 * and returns false if the link is down or stays full for a second. */
size_t liteemg_port_link_read(uint8_t *data, size_t size);
bool liteemg_port_link_write(const uint8_t *data, size_t size);

/* One record that outlasts a reset, and is replaced whole or not at all. Loading returns false
 * unless a record of just that size is stored. Needed only if LITEEMG_APP_EMBEDDING is not 0. */
bool liteemg_port_load(void *data, size_t size);
bool liteemg_port_store(const void *data, size_t size);

/* As in liteemg_context. Needed only if LITEEMG_APP_CORES is 2. */
void liteemg_port_start_second_core(void *user, void (*work)(void *), void *argument);
void liteemg_port_join_second_core(void *user);

#ifdef __cplusplus
}
#endif

#endif
