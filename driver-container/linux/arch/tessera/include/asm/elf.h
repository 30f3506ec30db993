/* SPDX-License-Identifier: GPL-2.0 */
/* No program is ever loaded, but common headers need these. */
#ifndef _ASM_TESSERA_ELF_H
#define _ASM_TESSERA_ELF_H

#define ELF_CLASS		ELFCLASS64
#define ELF_DATA		ELFDATA2LSB
#define ELF_ARCH		EM_NONE
#define elf_check_arch(header)	false

typedef unsigned long elf_greg_t;
typedef elf_greg_t elf_gregset_t[1];
typedef elf_greg_t elf_fpregset_t;

#endif
