/* The parts of the ESP-IDF port. Yours to ship under any licence. */
#ifndef LITEEMG_ESP_H
#define LITEEMG_ESP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "freertos/FreeRTOS.h"
#include "freertos/semphr.h"
#include "freertos/task.h"

/* The radio, the drivers' interrupts and acquisition share one core; the model has the other. */
enum { LITEEMG_SYSTEM_CORE = 0, LITEEMG_MODEL_CORE = 1 };
enum { LITEEMG_MODEL_PRIORITY = 2, LITEEMG_SENSOR_PRIORITY = 10 };

#define LITEEMG_MODEL_STACK_BYTES 8192
#define LITEEMG_WRITE_TICKS pdMS_TO_TICKS(1000)

/* Tasks are pinned, since the first use of PIE or the FPU would pin them wherever they were. */
void liteemg_start_task(void (*run)(void *), const char *name, uint32_t stack_bytes, int priority,
                        int core);

/* As in liteemg_context, once liteemg_second_core_setup has been called. */
void liteemg_second_core_setup(void);
void liteemg_port_start_second_core(void *user, void (*work)(void *), void *argument);
void liteemg_port_join_second_core(void *user);

/* One record in NVS, as liteemg_port.h describes. */
void liteemg_storage_setup(void);
bool liteemg_port_load(void *data, size_t size);
bool liteemg_port_store(const void *data, size_t size);

/* The chip's own USB port and UART0 as one link, which writes to whichever was last heard.
 * Reading does not wait. */
void liteemg_wire_setup(size_t receive_bytes);
size_t liteemg_wire_read(uint8_t *data, size_t size);
bool liteemg_wire_write(const uint8_t *data, size_t size);

/* The same over BLE, for a bonded host on an encrypted connection, and for no other. */
void liteemg_ble_setup(void);
void liteemg_ble_allow_pairing(bool allowed); /* from one task only */
size_t liteemg_ble_read(uint8_t *data, size_t size);
bool liteemg_ble_write(const uint8_t *data, size_t size);

#endif
