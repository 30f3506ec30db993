/* SPDX-License-Identifier: GPL-2.0 */
/* An application's memory is in another address space. A task sees a copy of one range of it. */
#ifndef _ASM_TESSERA_UACCESS_H
#define _ASM_TESSERA_UACCESS_H

#include <linux/string.h>

unsigned long raw_copy_from_user(void *to, const void __user *from, unsigned long size);
unsigned long raw_copy_to_user(void __user *to, const void *from, unsigned long size);
unsigned long __clear_user(void __user *to, unsigned long size);
#define __clear_user __clear_user

/* A fault ends the container, so only a null pointer is caught. */
#define __get_kernel_nofault(to, from, type, failed) do {	\
	if ((unsigned long)(from) < PAGE_SIZE)			\
		goto failed;					\
	memcpy(to, from, sizeof(type));				\
} while (0)

#define __put_kernel_nofault(to, from, type, failed) do {	\
	if ((unsigned long)(to) < PAGE_SIZE)			\
		goto failed;					\
	memcpy(to, from, sizeof(type));				\
} while (0)

#include <asm-generic/uaccess.h>

#endif
