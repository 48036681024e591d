/* The run-time that `hil` speaks to, on a board. It has no radio and no power management. */
#include "esp32s3/rom/cache.h"
#include "esp_cpu.h"
#include "esp_rom_sys.h"
#include "hil_protocol.h"
#include "liteemg_esp.h"
#include "sdkconfig.h"

/* A USB bridge does not wait for the chip, so there is room for a request and for its repeat. */
#define RECEIVE_BYTES (2 * HIL_FRAME_BYTES(sizeof(hil_request)))

#if CONFIG_ESPTOOLPY_OCT_FLASH
#define FLASH_LINES 8
#elif CONFIG_ESPTOOLPY_FLASHMODE_QIO || CONFIG_ESPTOOLPY_FLASHMODE_QOUT
#define FLASH_LINES 4
#else
#define FLASH_LINES 2
#endif

#if CONFIG_ESPTOOLPY_FLASHFREQ_120M
#define FLASH_MHZ 120
#elif CONFIG_ESPTOOLPY_FLASHFREQ_80M
#define FLASH_MHZ 80
#elif CONFIG_ESPTOOLPY_FLASHFREQ_40M
#define FLASH_MHZ 40
#else
#define FLASH_MHZ 20
#endif

hil_timing hil_port_timing(void) { return HIL_MEASURED; }

void hil_port_settings(hil_settings *settings) {
    struct cache_mode data = {.icache = 0}, instructions = {.icache = 1};
    Cache_Get_Mode(&data);
    Cache_Get_Mode(&instructions);
    *settings = (hil_settings){
        .cpu_mhz = esp_rom_get_cpu_ticks_per_us(),
        .dcache_bytes = data.cache_size,
        .dcache_line_bytes = data.cache_line_size,
        .icache_bytes = instructions.cache_size,
        .flash_mhz = FLASH_MHZ,
        .flash_lines = FLASH_LINES,
    };
#if CONFIG_ESP32S3_DATA_CACHE_16KB /* the chip is set to 32 KB, and half of that is heap */
    settings->dcache_bytes = 16384;
#endif
#if CONFIG_SPIRAM
    settings->psram_mhz = CONFIG_SPIRAM_SPEED;
    settings->psram_lines = 4;
#endif
#if CONFIG_SPIRAM_MODE_OCT
    settings->psram_lines = 8;
#endif
}

/* The counter wraps every 18 s. The scheduler's ticks tell how often it has. */
HIL_IN_SRAM void hil_port_cycles(hil_cycles *cycles) {
    static uint64_t total;
    static TickType_t last_tick;
    TickType_t tick = xTaskGetTickCount();
    uint32_t cycles_per_tick = esp_rom_get_cpu_ticks_per_us() * (1000000 / configTICK_RATE_HZ);
    uint64_t roughly = total + (uint64_t)(tick - last_tick) * cycles_per_tick;
    total = roughly + (int32_t)(esp_cpu_get_cycle_count() - (uint32_t)roughly);
    last_tick = tick;
    *cycles = (hil_cycles){.of[HIL_ISSUE] = total};
}

/* No other task writes to PSRAM, so no line can be dirtied between the first two calls. */
HIL_IN_SRAM void hil_port_flush_caches(void) {
    Cache_WriteBack_All();
    Cache_Invalidate_DCache_All();
    Cache_Invalidate_ICache_All();
}

size_t hil_port_read(uint8_t *data, size_t size) {
    size_t count;
    while (!(count = liteemg_wire_read(data, size)))
        vTaskDelay(1);
    return count;
}

/* If the write fails, the host asks again. */
void hil_port_write(const uint8_t *data, size_t size) { liteemg_wire_write(data, size); }

HIL_IN_SRAM void hil_port_start_second_core(void *user, void (*work)(void *), void *argument) {
    liteemg_port_start_second_core(user, work, argument);
}

HIL_IN_SRAM void hil_port_join_second_core(void *user) { liteemg_port_join_second_core(user); }

static void serve(void *unused) {
    (void)unused;
    hil_serve();
}

void app_main(void) {
    liteemg_wire_setup(RECEIVE_BYTES);
    liteemg_storage_setup();
    liteemg_second_core_setup();
    liteemg_start_task(serve, "hil", LITEEMG_MODEL_STACK_BYTES, LITEEMG_MODEL_PRIORITY,
                       LITEEMG_MODEL_CORE);
}
