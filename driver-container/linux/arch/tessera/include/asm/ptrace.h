/* SPDX-License-Identifier: GPL-2.0 */
/* Nothing is ever interrupted between two instructions, so no registers are saved. */
#ifndef _ASM_TESSERA_PTRACE_H
#define _ASM_TESSERA_PTRACE_H

#ifndef __ASSEMBLY__
struct pt_regs {
	unsigned long unused;
};

#define user_mode(registers)		((void)(registers), 0)
#define instruction_pointer(registers)	((void)(registers), 0UL)
#define user_stack_pointer(registers)	((void)(registers), 0UL)
#define profile_pc(registers)		instruction_pointer(registers)
#endif

#endif
