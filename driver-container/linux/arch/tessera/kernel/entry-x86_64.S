/* SPDX-License-Identifier: GPL-2.0 */
/* Moving between the base's stack and tasks' stacks, on x86_64. */
#include <linux/linkage.h>
#include <asm/host.h>
#include <asm/thread_info.h>

	.section .head.text, "ax"
/* void _start(const struct tessera_boot *), at the image's first byte. */
SYM_CODE_START(_start)
	and	$-16, %rsp
	mov	%rsp, base_stack(%rip)
	mov	(%rdi), %rax
	mov	%rax, base_table(%rip)
	lea	init_stack + THREAD_SIZE(%rip), %rsp
	xor	%ebp, %ebp
	call	tessera_start
SYM_CODE_END(_start)

	.text
/* Calls the base's function at offset %rax of its table. */
SYM_FUNC_START_LOCAL(call_base)
	push	%rbx
	mov	%rsp, %rbx
	mov	base_stack(%rip), %rsp
	add	base_table(%rip), %rax
	call	*(%rax)
	mov	%rbx, %rsp
	pop	%rbx
	ret
SYM_FUNC_END(call_base)

	.set	slot, 0
	.irp	name, TESSERA_HOST_CALLS
	.globl	host_\name
host_\name:
	mov	$slot, %eax
	jmp	call_base
	.set	slot, slot + 8
	.endr

SYM_FUNC_START(tessera_switch_stack)
	.irp	register, rbp, rbx, r12, r13, r14, r15
	push	%\register
	.endr
	mov	%rsp, (%rsi)
	mov	%rdx, %rsp
	.irp	register, r15, r14, r13, r12, rbx, rbp
	pop	%\register
	.endr
	mov	%rdi, %rax
	ret
SYM_FUNC_END(tessera_switch_stack)

/* The function starts as if it had been called, with a null return address. */
SYM_FUNC_START(tessera_prepare_stack)
	movq	$0, -8(%rdi)
	mov	%rsi, -16(%rdi)
	movq	$0, -24(%rdi)
	lea	-64(%rdi), %rax
	ret
SYM_FUNC_END(tessera_prepare_stack)

SYM_FUNC_START(tessera_pause)
	pause
	ret
SYM_FUNC_END(tessera_pause)

	.bss
	.balign	8
base_stack:
	.skip	8
base_table:
	.skip	8
