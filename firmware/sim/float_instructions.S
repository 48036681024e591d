// Library functions that are one FPU instruction, which clang does not emit.

    .text

    .global fmaf
    .type fmaf, @function
    .balign 4
fmaf:
    entry a1, 32
    wfr f0, a2
    wfr f1, a3
    wfr f2, a4
    madd.s f2, f0, f1
    rfr a2, f2
    retw.n
    .size fmaf, . - fmaf

    .global lrintf
    .type lrintf, @function
    .balign 4
lrintf:
    entry a1, 32
    wfr f0, a2
    round.s a2, f0, 0
    retw.n
    .size lrintf, . - lrintf
