#include "liteemg_esp.h"
#include "nvs_flash.h"

#define RECORD_KEY "record"

static nvs_handle_t storage;

void liteemg_storage_setup(void) {
    ESP_ERROR_CHECK(nvs_flash_init()); /* never erased unasked: it holds the bonds and the record */
    ESP_ERROR_CHECK(nvs_open("liteemg", NVS_READWRITE, &storage));
}

bool liteemg_port_load(void *data, size_t size) {
    size_t stored;
    return nvs_get_blob(storage, RECORD_KEY, NULL, &stored) == ESP_OK && stored == size &&
           nvs_get_blob(storage, RECORD_KEY, data, &stored) == ESP_OK;
}

bool liteemg_port_store(const void *data, size_t size) {
    return nvs_set_blob(storage, RECORD_KEY, data, size) == ESP_OK && nvs_commit(storage) == ESP_OK;
}
