#include "esp_log.h"
#include "liteemg_esp.h"
#include "nvs_flash.h"

#define RECORD_KEY "record"

static nvs_handle_t storage;

/* What other firmware left may be unreadable. It is not erased unasked: it may be someone's data.
 */
void liteemg_storage_setup(void) {
    if (nvs_flash_init() != ESP_OK || nvs_open("liteemg", NVS_READWRITE, &storage) != ESP_OK)
        ESP_LOGE("liteemg", "NVS is unusable, so nothing is stored; `pio run -t erase` clears it");
}

bool liteemg_port_load(void *data, size_t size) {
    size_t stored;
    return nvs_get_blob(storage, RECORD_KEY, NULL, &stored) == ESP_OK && stored == size &&
           nvs_get_blob(storage, RECORD_KEY, data, &stored) == ESP_OK;
}

bool liteemg_port_store(const void *data, size_t size) {
    return nvs_set_blob(storage, RECORD_KEY, data, size) == ESP_OK && nvs_commit(storage) == ESP_OK;
}
