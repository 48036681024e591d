// memcpy and memset. Like those in the chip's ROM, they move a word at a time where they can and
// never miss the instruction cache.

    .section .iram1.memory, "ax", @progbits

    .global memcpy
    .type memcpy, @function
    .balign 4
memcpy:
    entry a1, 32
    mov.n a5, a2
    or a6, a2, a3
    extui a6, a6, 0, 2
    bnez a6, .Lcopy_bytes
    srli a6, a4, 3
    extui a4, a4, 0, 3
    loopnez a6, .Lcopy_bytes
    l32i.n a7, a3, 0
    l32i.n a8, a3, 4
    s32i.n a7, a5, 0
    s32i.n a8, a5, 4
    addi.n a3, a3, 8
    addi.n a5, a5, 8
.Lcopy_bytes:
    loopnez a4, .Lcopied
    l8ui a7, a3, 0
    addi.n a3, a3, 1
    s8i a7, a5, 0
    addi.n a5, a5, 1
.Lcopied:
    retw.n
    .size memcpy, . - memcpy

    .global memset
    .type memset, @function
    .balign 4
memset:
    entry a1, 32
    mov.n a5, a2
    extui a6, a2, 0, 2
    bnez a6, .Lset_bytes
    extui a3, a3, 0, 8
    slli a6, a3, 8
    or a3, a3, a6
    slli a6, a3, 16
    or a3, a3, a6
    srli a6, a4, 4
    extui a4, a4, 0, 4
    loopnez a6, .Lset_bytes
    s32i.n a3, a5, 0
    s32i.n a3, a5, 4
    s32i.n a3, a5, 8
    s32i.n a3, a5, 12
    addi a5, a5, 16
.Lset_bytes:
    loopnez a4, .Lset
    s8i a3, a5, 0
    addi.n a5, a5, 1
.Lset:
    retw.n
    .size memset, . - memset
