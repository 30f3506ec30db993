/* SPDX-License-Identifier: GPL-2.0 */
/* Code, constants and data, each on pages of its own, where the base expects them. */

/* Nothing can make a page read-only later, so this goes with the data. */
#define RO_AFTER_INIT_DATA
/* Exit functions are kept, since tables refer to some. */
#define RUNTIME_DISCARD_EXIT

#include <asm-generic/vmlinux.lds.h>
#include <asm/cache.h>
#include <asm/thread_info.h>

ENTRY(_start)
jiffies = jiffies_64;

PHDRS {
	text PT_LOAD FLAGS(5);
	lookalikes PT_LOAD FLAGS(6);
	rodata PT_LOAD FLAGS(4);
	data PT_LOAD FLAGS(6);
}

SECTIONS {
	/* 2 MiB into the area of a service at IC2. */
	. = 0x100200000;
	.text : {
		_text = .;
		_stext = .;
		HEAD_TEXT
		TEXT_TEXT
		SCHED_TEXT
		LOCK_TEXT
		IRQENTRY_TEXT
		SOFTIRQENTRY_TEXT
		EXIT_TEXT
		_etext = .;
	} :text
	INIT_TEXT_SECTION(16)

	/* Variables whose names start with "ro", which RO_DATA's pattern would take for constants. */
	. = ALIGN(PAGE_SIZE);
	.data.lookalikes : { *(.data.rel.ro[0-9a-zA-Z_]*) } :lookalikes

	. = ALIGN(PAGE_SIZE);
	.got : { *(.got .got.plt) } :rodata
	RO_DATA(16)
	EXCEPTION_TABLE(16)

	. = ALIGN(PAGE_SIZE);
	_sdata = .;
	.data..ro_after_init : {
		__start_ro_after_init = .;
		*(.data..ro_after_init)
		__end_ro_after_init = .;
		*(.data.rel .data.rel.*)
		EXIT_DATA
	} :data
	RW_DATA(L1_CACHE_BYTES, PAGE_SIZE, PAGE_SIZE)
	__init_begin = .;
	INIT_DATA_SECTION(16)
	PERCPU_SECTION(L1_CACHE_BYTES)
	__init_end = .;
	_edata = .;
	BSS_SECTION(0, 0, 0)
	_end = .;

	STABS_DEBUG
	DWARF_DEBUG
	ELF_DETAILS
	DISCARDS
	/DISCARD/ : { *(.eh_frame) }
}
