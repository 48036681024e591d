/* Sections as ESP-IDF places them. The addresses come from hil/xtensa/memory_map.py. */

ENTRY(_start)
EXTERN(_start)

_stack_bytes = 16K;

SECTIONS
{
    .flash.rodata _flash_data_start : { *(.rodata .rodata.*) }

    .ext_ram.bss _psram_start (NOLOAD) : { *(.ext_ram.bss .ext_ram.bss.*) }

    /* One pattern for code and literals: ld then puts each literal within reach of its l32r. */
    .iram0.text _iram_start : { *(.iram1 .iram1.*) . = ALIGN(64); }

    /* Data starts above the part of SRAM that the code has taken. */
    . = _sram_start + (MAX(ABSOLUTE(.), _iram_shared_start) - _iram_shared_start);

    .dram0.data : { *(.data .data.* .dram1 .dram1.*) }

    .dram0.bss (NOLOAD) : { *(.bss .bss.* COMMON) }

    .stacks ALIGN(16) (NOLOAD) :
    {
        _stack0_bottom = .;
        . += _stack_bytes;
        _stack0_top = .;
        _stack1_bottom = .;
        . += _stack_bytes;
        _stack1_top = .;
    }

    .flash.text _flash_code_start : { *(.literal .literal.* .text .text.*) . = ALIGN(4); }

    /DISCARD/ : { *(.eh_frame .comment .note.*) }
}

ASSERT(ABSOLUTE(_stack1_top) <= _sram_end, "the program's data does not fit in internal SRAM")
ASSERT(SIZEOF(.ext_ram.bss) <= _psram_bytes, "the program's data does not fit in the board's PSRAM")
ASSERT(SIZEOF(.flash.text) + SIZEOF(.flash.rodata) + SIZEOF(.iram0.text) + SIZEOF(.dram0.data)
       <= _flash_bytes, "the program does not fit in the board's flash")
