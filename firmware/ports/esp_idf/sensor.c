/* An example to replace with your own driver: amplified electrodes on ADC1, from GPIO 1 upwards,
 * each resting at half of its range. While it runs, ESP-IDF keeps the chip from light sleep. */
#include <stdatomic.h>
#include <string.h>

#include "esp_adc/adc_continuous.h"
#include "esp_attr.h"
#include "liteemg_sensor.h"

#define CONVERSION_RATE ((uint32_t)(LITEEMG_APP_RATE * LITEEMG_APP_CHANNELS))
#define BLOCK_BYTES (LITEEMG_APP_BLOCK_FRAMES * LITEEMG_APP_CHANNELS * SOC_ADC_DIGI_RESULT_BYTES)
#define BLOCKS_HELD 4
#define HIGHEST_READING 4095
#define TIMER_HERTZ 2500000 /* conversions are a whole number of its ticks apart */

_Static_assert(
    LITEEMG_APP_CHANNELS <= SOC_ADC_MAX_CHANNEL_NUM &&
        CONVERSION_RATE >= SOC_ADC_SAMPLE_FREQ_THRES_LOW &&
        CONVERSION_RATE <= SOC_ADC_SAMPLE_FREQ_THRES_HIGH &&
        TIMER_HERTZ % CONVERSION_RATE <= TIMER_HERTZ / 100,
    "ADC1 cannot give these channels within 1% of this rate: put your own driver in sensor.c");

static adc_continuous_handle_t adc;
static atomic_uint lost_blocks;

static bool IRAM_ATTR on_overflow(adc_continuous_handle_t handle,
                                  const adc_continuous_evt_data_t *event, void *unused) {
    (void)handle, (void)event, (void)unused;
    lost_blocks++;
    return false;
}

void liteemg_sensor_start(void) {
    adc_digi_pattern_config_t pattern[LITEEMG_APP_CHANNELS];
    for (uint8_t channel = 0; channel < LITEEMG_APP_CHANNELS; channel++)
        pattern[channel] = (adc_digi_pattern_config_t){.unit = ADC_UNIT_1,
                                                       .channel = channel,
                                                       .atten = ADC_ATTEN_DB_12,
                                                       .bit_width = SOC_ADC_DIGI_MAX_BITWIDTH};
    const adc_continuous_handle_cfg_t buffers = {.conv_frame_size = BLOCK_BYTES,
                                                 .max_store_buf_size = BLOCKS_HELD * BLOCK_BYTES};
    const adc_continuous_config_t scan = {.pattern_num = LITEEMG_APP_CHANNELS,
                                          .adc_pattern = pattern,
                                          .sample_freq_hz = CONVERSION_RATE,
                                          .conv_mode = ADC_CONV_SINGLE_UNIT_1,
                                          .format = ADC_DIGI_OUTPUT_FORMAT_TYPE2};
    const adc_continuous_evt_cbs_t callbacks = {.on_pool_ovf = on_overflow};
    ESP_ERROR_CHECK(adc_continuous_new_handle(&buffers, &adc));
    ESP_ERROR_CHECK(adc_continuous_config(adc, &scan));
    ESP_ERROR_CHECK(adc_continuous_register_event_callbacks(adc, &callbacks, NULL));
    ESP_ERROR_CHECK(adc_continuous_start(adc));
}

/* The converter's range is stretched over the application's, so that both clip together. */
static int16_t count_of(int32_t reading) {
    int32_t range = LITEEMG_APP_HIGHEST - LITEEMG_APP_LOWEST;
    return (int16_t)(LITEEMG_APP_LOWEST + reading * range / HIGHEST_READING);
}

uint32_t liteemg_sensor_read(int16_t *frames, uint32_t most, uint32_t *lost) {
    static adc_digi_output_data_t results[BLOCK_BYTES / SOC_ADC_DIGI_RESULT_BYTES];
    static int16_t frame[LITEEMG_APP_CHANNELS]; /* a read may end in the middle of one */
    uint32_t bytes = 0, count = 0;
    adc_continuous_read(adc, (uint8_t *)results, sizeof results, &bytes, ADC_MAX_DELAY);
    *lost = atomic_exchange(&lost_blocks, 0) * LITEEMG_APP_BLOCK_FRAMES;

    for (uint32_t index = 0; index < bytes / sizeof *results; index++) {
        uint32_t channel = results[index].type2.channel;
        if (channel < LITEEMG_APP_CHANNELS)
            frame[channel] = count_of(results[index].type2.data);
        if (channel == LITEEMG_APP_CHANNELS - 1 && count < most)
            memcpy(frames + LITEEMG_APP_CHANNELS * count++, frame, sizeof frame);
    }
    return count;
}
