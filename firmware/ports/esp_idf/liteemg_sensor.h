/* The source of samples: the one thing that a product must write. sensor.c is an example. */
#ifndef LITEEMG_SENSOR_H
#define LITEEMG_SENSOR_H

#include "liteemg_app.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Starts sampling LITEEMG_APP_CHANNELS channels at LITEEMG_APP_RATE. */
void liteemg_sensor_start(void);

/* Blocks until there are frames, and returns how many it gave, up to `most`. A frame is a count for
 * each channel. If the sensor dropped frames before these, sets `lost` to their number. */
uint32_t liteemg_sensor_read(int16_t *frames, uint32_t most, uint32_t *lost);

#ifdef __cplusplus
}
#endif

#endif
