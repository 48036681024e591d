/* Loading a program, and the accesses that are too rare to inline. */
#include <stdio.h>
#include <stdlib.h>

#include "memory.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the simulator needs a little-endian host"
#endif

enum { LOADABLE = 1, EXECUTABLE = 2, XTENSA = 94, JUNK = 0xa5, LONGEST_INSTRUCTION = 4 };

typedef struct {
    uint8_t identity[16];
    uint16_t type, machine;
    uint32_t version, entry, segments_offset, sections_offset, flags;
    uint16_t header_size, segment_size, segment_count;
} ElfHeader;

typedef struct {
    uint32_t type, offset, address, physical_address, file_size, memory_size, flags, alignment;
} ElfSegment;

Region sram, psram, flash_data, iram, flash_code;

static Region *region_of(uint32_t address, uint32_t size) {
    Region *regions[] = {&sram, &psram, &flash_data, &iram, &flash_code};
    for (size_t i = 0; i < sizeof regions / sizeof *regions; i++)
        if (holds(regions[i], address, size))
            return regions[i];
    return NULL;
}

static Region new_region(uint32_t start, uint64_t size) {
    return (Region){start, size, allocate(size + LONGEST_INSTRUCTION, 1), NULL};
}

static void read_at(FILE *file, uint64_t offset, void *buffer, size_t size) {
    if (fseek(file, offset, SEEK_SET) != 0 || fread(buffer, 1, size, file) != size)
        stop(NULL, "the file is cut short or is no ELF program");
}

static void end_code_at(Region *region, uint32_t end) {
    region->size = end - region->start;
    region->decoded = allocate(region->size + LONGEST_INSTRUCTION, sizeof(Decoded));
}

void load_program(const char *path, Core *core) {
    sram = new_region(settings.sram_start, settings.sram_end - settings.sram_start);
    psram = new_region(settings.psram_start, settings.psram_bytes);
    flash_data = new_region(settings.flash_data_start, settings.flash_bytes);
    iram = new_region(settings.iram_start, settings.iram_end - settings.iram_start);
    flash_code = new_region(settings.flash_code_start, settings.flash_bytes);
    memset(sram.bytes, JUNK, sram.size);

    FILE *file = fopen(path, "rb");
    if (!file)
        stop(NULL, "the file cannot be opened");
    ElfHeader header;
    read_at(file, 0, &header, sizeof header);
    if (memcmp(header.identity, "\177ELF\1\1", 6) != 0 || header.machine != XTENSA ||
        header.type != EXECUTABLE)
        stop(NULL, "the file is no linked ELF program for Xtensa");

    uint32_t iram_end = iram.start, flash_code_end = flash_code.start;
    for (uint64_t i = 0; i < header.segment_count; i++) {
        ElfSegment segment;
        read_at(file, header.segments_offset + i * header.segment_size, &segment, sizeof segment);
        if (segment.type != LOADABLE || segment.memory_size == 0)
            continue;
        Region *region = region_of(segment.address, segment.memory_size);
        if (!region || segment.file_size > segment.memory_size)
            stop(NULL,
                 "its %u bytes at 0x%08x lie outside this board's memory; "
                 "name the board that it was built for, with build_elf",
                 segment.memory_size, segment.address);
        memset(bytes_at(region, segment.address), 0, segment.memory_size);
        read_at(file, segment.offset, bytes_at(region, segment.address), segment.file_size);
        if (region == &iram)
            iram_end = MAX(iram_end, segment.address + segment.memory_size);
        if (region == &flash_code)
            flash_code_end = MAX(flash_code_end, segment.address + segment.memory_size);
    }
    fclose(file);
    end_code_at(&iram, iram_end);
    end_code_at(&flash_code, flash_code_end);

    /* As under ESP-IDF's memory protection, the SRAM that holds code is closed to data. */
    uint32_t taken = MAX(iram_end, settings.iram_shared_start) - settings.iram_shared_start;
    sram = (Region){sram.start + taken, sram.size - taken, sram.bytes + taken, NULL};
    core->pc = header.entry;
}

static Region *checked_region(Core *core, uint32_t address, uint32_t size, bool writing) {
    const char *verb = writing ? "write" : "read";
    Region *region = region_of(address, size);
    if (!region)
        stop(core, "%s of %u bytes at 0x%08x, outside memory", verb, size, address);
    if (writing && region != &sram && region != &psram)
        stop(core, "write of %u bytes at 0x%08x, which is read-only", size, address);
    if (region->decoded && (size != 4 || address % 4))
        stop(core, "read of %u bytes at 0x%08x; code memory gives whole words only", size, address);
    return region;
}

uint8_t *access_untimed(Core *core, uint32_t address, uint32_t size, bool writing) {
    return bytes_at(checked_region(core, address, size, writing), address);
}

uint8_t *access_rarely(Core *core, uint32_t address, uint32_t size, bool writing) {
    Region *region = checked_region(core, address, size, writing);
    if (address % size)
        stall(core, MEMORY, CYCLES_UNALIGNED);
    if (region == &flash_code)
        touch_code(core, address);
    if (region == &psram || region == &flash_data) {
        touch_data(core, address, 1, writing);
        touch_data(core, address + size - 1, 1, writing);
    }
    return bytes_at(region, address);
}
