/* The core's slot, plus the offset from a 2 MiB boundary at which the image is loaded. */
ENTRY(_start)

SECTIONS {
    . = 0xffffffff80080000;
    .text : {
        KEEP(*(.text.boot)) *(.text.once)
        . = ALIGN(4096);
        __boot_end = .;
        *(.text .text.*)
    }
    . = ALIGN(4096);
    __text_end = .;
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got) }
    . = ALIGN(4096);
    __rodata_end = .;
    .data : { *(.data .data.*) }
    . = ALIGN(4096);
    __monitor_start = .;
    .monitor : { *(.monitor .monitor.*) }
    . = ALIGN(4096);
    __monitor_end = .;
    __bss_start = .;
    .bss : { *(.bss .bss.*) }
    . = ALIGN(4096);
    __bundle = .;
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}
