/* Register windows, with the spills and fills that a system's exception handlers would do.
 *
 * Spilled registers really go to the stack and come back from it, so a function that tramples the
 * ABI's save areas fails here as it would on the chip. A frame is taken to use all 16 registers. */
#include "memory.h"

enum { PHYSICAL_REGISTERS = 64, WINDOW = 16, QUAD_BYTES = 16 };

static uint32_t *frame(Core *core, uint32_t depth) {
    return core->registers + core->frame_starts[depth];
}

static void transfer(Core *core, uint32_t *registers, uint32_t address, uint32_t size, bool out) {
    uint8_t *memory = access_untimed(core, address, size, out);
    memcpy(out ? (void *)memory : registers, out ? (void *)registers : memory, size);
}

/* a0 to a3 lie below the callee's stack pointer, and the rest at the top of the frame itself. */
static void transfer_frame(Core *core, uint32_t depth, bool out) {
    uint32_t *own = frame(core, depth), *callee = frame(core, depth + 1);
    uint32_t extra_bytes = (callee - own) * sizeof *own - QUAD_BYTES;
    transfer(core, own, callee[1] - QUAD_BYTES, QUAD_BYTES, out);
    if (extra_bytes && depth > 0) {
        uint32_t top = frame(core, depth - 1)[1] - QUAD_BYTES;
        transfer(core, own + 4, top - extra_bytes, extra_bytes, out);
    }
    stall(core, BRANCH, out ? CYCLES_WINDOW_SPILL : CYCLES_WINDOW_FILL);
}

static void make_caller_resident(Core *core) {
    if (core->depth > 0 && core->oldest_resident == core->depth)
        transfer_frame(core, --core->oldest_resident, false);
}

static void check_stack(Core *core, uint32_t stack_pointer) {
    if (stack_pointer < core->stack_limit + QUAD_BYTES || core->depth + 1 == MOST_FRAMES)
        stop(core, "stack overflow");
}

void enter_frame(Core *core, uint32_t stack_pointer) {
    check_stack(core, stack_pointer);
    if (core->call_size == 0)
        stop(core, "entry without a windowed call");
    uint32_t start = core->frame_starts[core->depth] + 4 * core->call_size;
    core->frame_starts[++core->depth] = start;
    core->a = core->registers + start;
    core->a[1] = stack_pointer;
    core->call_size = 0;
    while (start + WINDOW - core->frame_starts[core->oldest_resident] > PHYSICAL_REGISTERS)
        transfer_frame(core, core->oldest_resident++, true);
}

void leave_frame(Core *core) {
    uint32_t link = core->a[0];
    if (core->depth == 0 || core->a - frame(core, core->depth - 1) != 4 * (link >> 30))
        stop(core, "return through a damaged a0, 0x%08x", link);
    make_caller_resident(core);
    core->a = frame(core, --core->depth);
    jump(core, (core->pc & 0xc0000000) | (link & 0x3fffffff));
}

uint32_t move_stack(Core *core, uint32_t stack_pointer) {
    check_stack(core, stack_pointer);
    make_caller_resident(core);
    return stack_pointer;
}
