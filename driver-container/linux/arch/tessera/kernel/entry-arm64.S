/* SPDX-License-Identifier: GPL-2.0 */
/* Moving between the base's stack and tasks' stacks, on aarch64. */
#include <linux/linkage.h>
#include <asm/host.h>
#include <asm/thread_info.h>

	.section .head.text, "ax"
/* void _start(const struct tessera_boot *), at the image's first byte. */
SYM_CODE_START(_start)
	mov	x9, sp
	ldr	x10, [x0]
	adrp	x11, base
	add	x11, x11, :lo12:base
	stp	x9, x10, [x11]
	adrp	x9, init_stack + THREAD_SIZE
	add	sp, x9, :lo12:init_stack + THREAD_SIZE
	mov	x29, xzr
	bl	tessera_start
SYM_CODE_END(_start)

	.text
/* Calls the base's function at offset x9 of its table. */
SYM_FUNC_START_LOCAL(call_base)
	adrp	x11, base
	add	x11, x11, :lo12:base
	ldp	x10, x11, [x11]
	ldr	x9, [x11, x9]
	mov	x11, sp
	mov	sp, x10
	stp	x11, x30, [sp, #-16]!
	blr	x9
	ldp	x11, x30, [sp]
	mov	sp, x11
	ret
SYM_FUNC_END(call_base)

	.set	slot, 0
	.irp	name, TESSERA_HOST_CALLS
	.globl	host_\name
host_\name:
	mov	x9, #slot
	b	call_base
	.set	slot, slot + 8
	.endr

SYM_FUNC_START(tessera_switch_stack)
	stp	x19, x20, [sp, #-96]!
	stp	x21, x22, [sp, #16]
	stp	x23, x24, [sp, #32]
	stp	x25, x26, [sp, #48]
	stp	x27, x28, [sp, #64]
	stp	x29, x30, [sp, #80]
	mov	x9, sp
	str	x9, [x1]
	mov	sp, x2
	ldp	x21, x22, [sp, #16]
	ldp	x23, x24, [sp, #32]
	ldp	x25, x26, [sp, #48]
	ldp	x27, x28, [sp, #64]
	ldp	x29, x30, [sp, #80]
	ldp	x19, x20, [sp], #96
	ret
SYM_FUNC_END(tessera_switch_stack)

SYM_FUNC_START(tessera_prepare_stack)
	stp	xzr, x1, [x0, #-16]
	sub	x0, x0, #96
	ret
SYM_FUNC_END(tessera_prepare_stack)

SYM_FUNC_START(tessera_pause)
	yield
	ret
SYM_FUNC_END(tessera_pause)

	.bss
	.balign	16
/* Its stack pointer, and its table. */
base:	.skip	16
