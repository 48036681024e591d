/* ESP-IDF generates a header of this name; portable code asks it which chip it is built for. */
#pragma once

#define CONFIG_IDF_TARGET_ESP32S3 1
