/* The address space. Data always lies in its region; the caches only decide what an access costs.
 */
#ifndef MEMORY_H
#define MEMORY_H

#include "cache.h"

typedef struct {
    uint32_t start;
    uint64_t size;
    uint8_t *bytes;
    Decoded *decoded; /* for code: an entry per byte, filled when first run */
} Region;
extern Region sram, psram, flash_data, iram, flash_code;

void load_program(const char *path, Core *core);
uint8_t *access_rarely(Core *core, uint32_t address, uint32_t size, bool writing);
uint8_t *access_untimed(Core *core, uint32_t address, uint32_t size, bool writing);

INLINE bool holds(const Region *region, uint32_t address, uint32_t size) {
    return (uint64_t)(address - region->start) + size <= region->size;
}

INLINE uint8_t *bytes_at(const Region *region, uint32_t address) {
    return region->bytes + (address - region->start);
}

/* Charge the core for an aligned access, and return where its bytes are. */
INLINE uint8_t *access_aligned(Core *core, uint32_t address, uint32_t size, bool writing) {
    if (holds(&sram, address, size))
        return bytes_at(&sram, address);
    const Region *region = address >= psram.start || writing ? &psram : &flash_data;
    if (RARELY(!holds(region, address, size)))
        return access_rarely(core, address, size, writing);
    touch_data(core, address, size, writing);
    return bytes_at(region, address);
}

INLINE uint8_t *access_scalar(Core *core, uint32_t address, uint32_t size, bool writing) {
    if (RARELY(address & (size - 1)))
        return access_rarely(core, address, size, writing);
    return access_aligned(core, address, size, writing);
}

INLINE uint32_t load(Core *core, uint32_t address, uint32_t size) {
    uint32_t value = 0;
    memcpy(&value, access_scalar(core, address, size, false), size);
    return value;
}

INLINE void store(Core *core, uint32_t address, uint32_t size, uint32_t value) {
    memcpy(access_scalar(core, address, size, true), &value, size);
}

#endif
