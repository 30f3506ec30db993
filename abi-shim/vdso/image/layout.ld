/* One segment, which is the whole file, so that it can be mapped as it is. */

PHDRS {
    text PT_LOAD FLAGS(5) FILEHDR PHDRS;
    dynamic PT_DYNAMIC FLAGS(4);
    note PT_NOTE FLAGS(4);
    unwind PT_GNU_EH_FRAME FLAGS(4);
}

SECTIONS {
    HIDDEN(data_page = __ehdr_start - 4096);
    . = SIZEOF_HEADERS;
    .hash : { *(.hash) } :text
    .gnu.hash : { *(.gnu.hash) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .gnu.version : { *(.gnu.version) }
    .gnu.version_d : { *(.gnu.version_d) }
    .dynamic : { *(.dynamic) } :text :dynamic
    .note : { *(.note.gnu.build-id) } :text :note
    .eh_frame_hdr : { *(.eh_frame_hdr) } :text :unwind
    .eh_frame : { *(.eh_frame) } :text
    .text : { *(.text .text.* .rodata .rodata.*) }
    /DISCARD/ : { *(.comment .note.* .data .data.* .bss .bss.*) }
}
