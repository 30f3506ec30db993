/* SPDX-License-Identifier: GPL-2.0 */
/* A task is a coroutine of the base's one thread. */
#ifndef _ASM_TESSERA_PROCESSOR_H
#define _ASM_TESSERA_PROCESSOR_H

#ifndef __ASSEMBLY__
#include <asm/ptrace.h>

struct task_struct;
struct tessera_window;

struct thread_struct {
	unsigned long stack_pointer;
	int (*body)(void *argument);
	void *argument;
	/* The application's memory that it may reach: see kernel/uaccess.c. */
	struct tessera_window *window;
	struct pt_regs registers;
};

#define INIT_THREAD		{ }
#define TASK_SIZE		(1UL << 47)
#define TASK_UNMAPPED_BASE	0
#define task_pt_regs(task)	(&(task)->thread.registers)
#define KSTK_EIP(task)		0UL
#define KSTK_ESP(task)		0UL
#define __get_wchan(task)	0UL

/* Delivers interrupts now and then, so that a loop that waits for one ends. */
void cpu_relax(void);
#endif

#endif
