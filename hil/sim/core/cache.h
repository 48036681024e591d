/* The two caches, the preload engine and the one external bus, all shared by both cores. */
#ifndef CACHE_H
#define CACHE_H

#include "machine.h"

typedef struct {
    uint64_t last_use, first_word_at, complete_at;
    uint32_t number;
    bool valid, dirty;
} Line;

typedef struct {
    uint32_t base, line_shift, ways, sets;
    Line *lines;
    uint16_t *place; /* for each line of the address space: 1 + its index in `lines`, or 0 */
} Cache;
extern Cache data_cache;

/* When the preload engine next wants the bus, or NEVER. It is brought up to date on demand. */
extern uint64_t preload_due;

void create_caches(void);
void flush_caches(Core *core);
void touch_code(Core *core, uint32_t address);
Line *wait_for_data(Core *core, uint32_t address, uint32_t size);
void start_preload(Core *core, uint32_t address, uint32_t size, bool downwards);
bool preload_done(const Core *core);

INLINE Line *find_line(const Cache *cache, uint32_t address) {
    uint32_t place = cache->place[(address - cache->base) >> cache->line_shift];
    return place ? &cache->lines[place - 1] : NULL;
}

INLINE void touch_data(Core *core, uint32_t address, uint32_t size, bool writing) {
    Line *line = find_line(&data_cache, address);
    if (RARELY(!line || line->complete_at > core->now || preload_due <= core->now))
        line = wait_for_data(core, address, size);
    line->last_use = core->now;
    if (writing)
        line->dirty = true;
}

#endif
