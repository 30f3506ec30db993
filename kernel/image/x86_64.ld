/* The image is loaded at 2 MiB, and lies as far into the core's slot. */
ENTRY(_start)

CORE_AREA = 0xffffffff80000000;

SECTIONS {
    . = CORE_AREA + 0x200000;
    __text_start = .;
    .text : AT(ADDR(.text) - CORE_AREA) { KEEP(*(.text.boot)) *(.text .text.*) }
    . = ALIGN(4096);
    __text_end = .;
    .note.pvh : { KEEP(*(.note.pvh)) }
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got) }
    . = ALIGN(4096);
    __rodata_end = .;
    .data : { *(.data .data.*) }
    . = ALIGN(4096);
    .bss : { *(.bss .bss.*) }
    . = ALIGN(4096);
    __bundle = .;
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}
