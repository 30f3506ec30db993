/* SPDX-License-Identifier: GPL-2.0 */
/* The one CPU's task. */
#ifndef _ASM_TESSERA_CURRENT_H
#define _ASM_TESSERA_CURRENT_H

#ifndef __ASSEMBLY__
#include <linux/compiler.h>

extern struct task_struct *tessera_current;

static __always_inline struct task_struct *get_current(void)
{
	return tessera_current;
}

#define current get_current()
#endif

#endif
