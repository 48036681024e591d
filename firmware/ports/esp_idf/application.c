/* The application's port: two tasks, a watchdog and the links. */
#include "driver/gpio.h"
#include "esp_heap_caps.h"
#include "esp_log.h"
#include "esp_pm.h"
#include "esp_task_wdt.h"
#include "esp_timer.h"
#include "liteemg_esp.h"
#include "liteemg_port.h"
#include "liteemg_sensor.h"
#include "sdkconfig.h"

#define SENSOR_STACK_BYTES 4096
#define RECEIVE_BYTES 1024 /* the host's messages are short, and repeated */
#define WAKEFUL_MICROSECONDS 10000000

static SemaphoreHandle_t frames_came;

static void acquire(void *unused) {
    (void)unused;
    static int16_t frames[LITEEMG_APP_BLOCK_FRAMES][LITEEMG_APP_CHANNELS];
    ESP_ERROR_CHECK(esp_task_wdt_add(NULL));
    liteemg_sensor_start();
    for (;;) {
        uint32_t lost = 0, count = liteemg_sensor_read(*frames, LITEEMG_APP_BLOCK_FRAMES, &lost);
        liteemg_app_lose(lost);
        liteemg_app_acquire(*frames, count);
        xSemaphoreGive(frames_came);
        if (count) /* so a sensor that has stopped restarts the chip */
            esp_task_wdt_reset();
    }
}

static void decide(void *unused) {
    (void)unused;
    liteemg_app_health health = liteemg_app_start();
    if (health != LITEEMG_APP_READY)
        ESP_LOGE("liteemg", "the self-test gave liteemg_app_health %d: no decisions", (int)health);
    liteemg_start_task(acquire, "sensor", SENSOR_STACK_BYTES, LITEEMG_SENSOR_PRIORITY,
                       LITEEMG_SYSTEM_CORE);
    ESP_LOGI("liteemg", "%u bytes of internal heap are free",
             (unsigned)heap_caps_get_free_size(MALLOC_CAP_INTERNAL));
    ESP_ERROR_CHECK(esp_task_wdt_add(NULL));
    liteemg_app_run();
}

#if CONFIG_LITEEMG_BLE
static bool heard_on_ble;

static void watch_pairing_button(void) {
    static int64_t closes_at;
    int64_t now = esp_timer_get_time();
    if (gpio_get_level(CONFIG_LITEEMG_PAIRING_GPIO) == 0)
        closes_at = now + CONFIG_LITEEMG_PAIRING_SECONDS * 1000000LL;
    liteemg_ble_allow_pairing(now < closes_at);
}
#endif

static int64_t heard_on_wire_at; /* at first, the start */

#if CONFIG_LITEEMG_LIGHT_SLEEP
static esp_pm_lock_handle_t wakeful;

/* UART0 is deaf in light sleep, so the chip stays awake for a host that may speak again. */
static void stay_awake_for_wire(void) {
    static bool is_held;
    bool is_wanted = esp_timer_get_time() - heard_on_wire_at < WAKEFUL_MICROSECONDS;
    if (is_wanted != is_held)
        ESP_ERROR_CHECK(is_wanted ? esp_pm_lock_acquire(wakeful) : esp_pm_lock_release(wakeful));
    is_held = is_wanted;
}
#endif

void liteemg_port_idle(bool busy) {
    esp_task_wdt_reset();
#if CONFIG_LITEEMG_BLE
    watch_pairing_button();
#endif
#if CONFIG_LITEEMG_LIGHT_SLEEP
    stay_awake_for_wire();
#endif
    if (!busy)
        xSemaphoreTake(frames_came, pdMS_TO_TICKS(100));
}

uint32_t liteemg_port_milliseconds(void) { return (uint32_t)(esp_timer_get_time() / 1000); }

size_t liteemg_port_link_read(uint8_t *data, size_t size) {
    size_t count = liteemg_wire_read(data, size);
    if (count)
        heard_on_wire_at = esp_timer_get_time();
#if CONFIG_LITEEMG_BLE
    if (count)
        heard_on_ble = false;
    else if ((count = liteemg_ble_read(data, size)))
        heard_on_ble = true;
#endif
    return count;
}

bool liteemg_port_link_write(const uint8_t *data, size_t size) {
    esp_task_wdt_reset(); /* a window may take many seconds on a slow link */
#if CONFIG_LITEEMG_BLE
    if (heard_on_ble)
        return liteemg_ble_write(data, size);
#endif
    return liteemg_wire_write(data, size);
}

/* The scheduler raises the clock whenever a task runs, and a driver while its device needs it. */
static void slow_down_when_idle(void) {
#if CONFIG_PM_ENABLE
    esp_pm_config_t power = {.max_freq_mhz = CONFIG_ESP_DEFAULT_CPU_FREQ_MHZ,
                             .min_freq_mhz = CONFIG_XTAL_FREQ};
#if CONFIG_LITEEMG_LIGHT_SLEEP
    ESP_ERROR_CHECK(esp_pm_lock_create(ESP_PM_NO_LIGHT_SLEEP, 0, "wire", &wakeful));
    stay_awake_for_wire();
    power.light_sleep_enable = true;
#endif
    ESP_ERROR_CHECK(esp_pm_configure(&power));
#endif
}

void app_main(void) {
    static StaticSemaphore_t semaphore;
    frames_came = xSemaphoreCreateBinaryStatic(&semaphore);
    liteemg_wire_setup(RECEIVE_BYTES);
    liteemg_storage_setup();
    slow_down_when_idle();
#if CONFIG_LITEEMG_BLE
    const gpio_config_t button = {.pin_bit_mask = 1ULL << CONFIG_LITEEMG_PAIRING_GPIO,
                                  .mode = GPIO_MODE_INPUT,
                                  .pull_up_en = GPIO_PULLUP_ENABLE};
    ESP_ERROR_CHECK(gpio_config(&button));
    /* Without its pull-up in light sleep, the pin could read as pressed on waking. */
    ESP_ERROR_CHECK(gpio_sleep_sel_dis(CONFIG_LITEEMG_PAIRING_GPIO));
    liteemg_ble_setup();
#endif
    if (LITEEMG_APP_CORES == 2)
        liteemg_second_core_setup();
    liteemg_start_task(decide, "model", LITEEMG_MODEL_STACK_BYTES, LITEEMG_MODEL_PRIORITY,
                       LITEEMG_MODEL_CORE);
}
