/* SPDX-License-Identifier: GPL-2.0 */
/* There are no system calls. */
#ifndef _ASM_TESSERA_SYSCALL_H
#define _ASM_TESSERA_SYSCALL_H

#include <uapi/linux/audit.h>

#define syscall_get_arch(task) EM_NONE

#endif
