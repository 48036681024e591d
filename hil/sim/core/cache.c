#include "cache.h"

enum { WINDOW_BYTES = 32 << 20, WORD_BYTES = 4 };

Cache data_cache;
static Cache code_cache;

static uint64_t bus_free_at;
static bool preload_had_bus;

uint64_t preload_due = NEVER;
static struct {
    uint32_t address, step, lines_left;
    uint64_t done_at;
} preload;

static Cache new_cache(uint32_t base, uint32_t bytes, uint32_t line_bytes, uint32_t ways) {
    return (Cache){
        .base = base,
        .line_shift = __builtin_ctz(line_bytes),
        .ways = ways,
        .sets = bytes / line_bytes / ways,
        .lines = allocate(bytes / line_bytes, sizeof(Line)),
        .place = allocate(WINDOW_BYTES / line_bytes, sizeof(uint16_t)),
    };
}

void create_caches(void) {
    data_cache = new_cache(settings.flash_data_start, settings.dcache_bytes,
                           settings.dcache_line_bytes, settings.dcache_ways);
    code_cache = new_cache(settings.flash_code_start, settings.icache_bytes, CODE_LINE_BYTES,
                           settings.icache_ways);
}

static void evict(Cache *cache, Line *line) {
    if (line->valid)
        cache->place[line->number] = 0;
    *line = (Line){0};
}

/* Queue a line's fill on the bus, in place of the least recently used line of its set. */
static Line *fill(Cache *cache, uint32_t address, uint64_t now) {
    uint32_t number = (address - cache->base) >> cache->line_shift;
    Line *set = &cache->lines[(number & (cache->sets - 1)) * cache->ways], *line = set;
    for (uint32_t way = 1; way < cache->ways; way++)
        if (set[way].last_use < line->last_use)
            line = &set[way];

    uint64_t start = MAX(now, bus_free_at);
    uint64_t first = settings.flash_first_cycles, whole = settings.flash_line_cycles;
    if (cache == &code_cache)
        first = settings.code_first_cycles, whole = settings.code_line_cycles;
    else if (address >= settings.psram_start)
        first = settings.psram_first_cycles, whole = settings.psram_line_cycles;

    /* The line that makes way is written back afterwards, while the core goes on. */
    bus_free_at = start + whole + (line->dirty ? settings.write_back_cycles : 0);
    evict(cache, line);
    *line = (Line){start + first, start + first, start + whole, number, true, false};
    cache->place[number] = line - cache->lines + 1;
    return line;
}

static void preload_one_line(void) {
    /* A line that is already there costs the engine a cycle, and is no fresher for it. */
    Line *line = find_line(&data_cache, preload.address);
    preload_due++;
    if (!line) {
        line = fill(&data_cache, preload.address, preload_due - 1);
        preload_due = bus_free_at;
        preload_had_bus = true;
    }
    preload.done_at = MAX(preload.done_at, MAX(preload_due, line->complete_at));
    preload.address += preload.step;
    if (--preload.lines_left == 0)
        preload_due = NEVER;
}

static void advance_preload(uint64_t now) {
    while (preload_due <= now)
        preload_one_line();
}

/* Misses and the preload engine take the bus in turns, as the two cores are measured to. */
static Line *demand(Cache *cache, uint32_t address, uint64_t now) {
    advance_preload(now);
    while (!find_line(cache, address) && preload_due != NEVER && !preload_had_bus)
        preload_one_line();
    Line *line = find_line(cache, address);
    if (line)
        return line;
    line = fill(cache, address, now);
    preload_had_bus = false;
    return line;
}

static void wait_until(Core *core, uint64_t time) {
    if (time > core->now)
        stall(core, MEMORY, time - core->now);
}

/* A line arrives from its first byte on at an even pace, and an access waits for its last word. */
static void wait_for_bytes(Core *core, const Cache *cache, const Line *line, uint32_t last_byte) {
    uint32_t offset = last_byte & ((1 << cache->line_shift) - WORD_BYTES);
    uint64_t spread = line->complete_at - line->first_word_at;
    wait_until(core, line->first_word_at + (spread * offset >> cache->line_shift));
}

Line *wait_for_data(Core *core, uint32_t address, uint32_t size) {
    Line *line = demand(&data_cache, address, core->now);
    wait_for_bytes(core, &data_cache, line, address + size - 1);
    return line;
}

void touch_code(Core *core, uint32_t address) {
    Line *line = find_line(&code_cache, address);
    if (RARELY(!line || line->complete_at > core->now)) {
        line = demand(&code_cache, address, core->now);
        wait_for_bytes(core, &code_cache, line, address);
    }
    line->last_use = core->now;
}

/* There is one engine, so a second request waits for the first. */
void start_preload(Core *core, uint32_t address, uint32_t size, bool downwards) {
    advance_preload(NEVER - 1);
    wait_until(core, preload.done_at);
    uint32_t last = address + size - 1, shift = data_cache.line_shift;
    preload.address = downwards ? last : address;
    preload.step = downwards ? -settings.dcache_line_bytes : settings.dcache_line_bytes;
    preload.lines_left = (last >> shift) - (address >> shift) + 1;
    preload_due = core->now;
}

bool preload_done(const Core *core) {
    advance_preload(core->now);
    return preload_due == NEVER && preload.done_at <= core->now;
}

void flush_caches(Core *core) {
    Cache *caches[] = {&data_cache, &code_cache};
    for (int i = 0; i < 2; i++) {
        for (uint32_t line = 0; line < caches[i]->sets * caches[i]->ways; line++)
            evict(caches[i], &caches[i]->lines[line]);
        cores[i].fetched_line = 0;
    }
    preload_due = NEVER;
    preload.done_at = bus_free_at = core->now;
}
