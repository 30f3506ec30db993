/* SPDX-License-Identifier: GPL-2.0 */
/* devmgr has numbered the buses and placed the registers, but for those below a container's own bridge. */
#ifndef _ASM_TESSERA_PCI_H
#define _ASM_TESSERA_PCI_H

#define pcibios_assign_all_busses() 0

#include <asm-generic/pci.h>

#endif
