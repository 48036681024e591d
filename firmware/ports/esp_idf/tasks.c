#include <stdatomic.h>

#include "esp_attr.h"
#include "esp_err.h"
#include "liteemg_esp.h"

#define KERNEL_STACK_BYTES 4096

void liteemg_start_task(void (*run)(void *), const char *name, uint32_t stack_bytes, int priority,
                        int core) {
    if (xTaskCreatePinnedToCore(run, name, stack_bytes, NULL, priority, NULL, core) != pdPASS)
        ESP_ERROR_CHECK(ESP_ERR_NO_MEM);
}

static SemaphoreHandle_t work_given;
static void (*second_work)(void *);
static void *second_argument;
static atomic_bool second_busy;

static void IRAM_ATTR do_second_work(void *unused) {
    (void)unused;
    for (;;) {
        xSemaphoreTake(work_given, portMAX_DELAY);
        second_work(second_argument);
        second_busy = false;
    }
}

void liteemg_second_core_setup(void) {
    static StaticSemaphore_t storage;
    work_given = xSemaphoreCreateBinaryStatic(&storage);
    liteemg_start_task(do_second_work, "second core", KERNEL_STACK_BYTES, LITEEMG_MODEL_PRIORITY,
                       LITEEMG_SYSTEM_CORE);
}

void IRAM_ATTR liteemg_port_start_second_core(void *user, void (*work)(void *), void *argument) {
    (void)user;
    second_work = work;
    second_argument = argument;
    second_busy = true;
    xSemaphoreGive(work_given);
}

/* Both halves end at about the same time, so blocking would cost more than it saves. */
void IRAM_ATTR liteemg_port_join_second_core(void *user) {
    (void)user;
    while (second_busy) {
    }
}
