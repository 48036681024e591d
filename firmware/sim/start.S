// Start-up for both cores, and the calls of sim.h. All are in instruction RAM, clear of the caches.
// The simulator's loader has already placed the data and cleared the bss.

#include "requests.h"

    .section .iram1.sim, "ax", @progbits

.macro request number
    movi a7, \number
    .byte 0x00, 0x51, 0x00 // simcall, which LLVM lacks
.endm

.macro function name
    .global \name
    .type \name, @function
    .balign 4
\name:
.endm

.macro service name, number
    function \name
    entry a1, 32
    request \number
    retw.n
    .size \name, . - \name
.endm

.macro use_stack bottom, top
    movi a1, \top
    addi a1, a1, -32
    movi a2, \bottom
    request REQUEST_SET_STACK_LIMIT
.endm

    function _start
    use_stack _stack0_bottom, _stack0_top
    movi a4, main
    callx4 a4
    mov.n a2, a6
    request REQUEST_EXIT
    .size _start, . - _start

// Core 1 wakes with the function in a4 and its argument in a6.
    function _start_core1
    use_stack _stack1_bottom, _stack1_top
    callx4 a4
    request REQUEST_HALT_CORE
    .size _start_core1, . - _start_core1

    function sim_start_core1
    entry a1, 32
    movi a4, _start_core1
.Lcore1_busy:
    request REQUEST_START_CORE1
    beqz a5, .Lcore1_busy
    retw.n
    .size sim_start_core1, . - sim_start_core1

    service sim_exit, REQUEST_EXIT
    service sim_read, REQUEST_READ
    service sim_write, REQUEST_WRITE
    service sim_cycles, REQUEST_CYCLES
    service sim_counters, REQUEST_COUNTERS
    service sim_flush_caches, REQUEST_FLUSH_CACHES
    service Cache_Start_DCache_Preload, REQUEST_PRELOAD_START
    service Cache_DCache_Preload_Done, REQUEST_PRELOAD_DONE
    service Cache_End_DCache_Preload, REQUEST_PRELOAD_END
