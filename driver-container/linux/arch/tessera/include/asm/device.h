/* SPDX-License-Identifier: GPL-2.0 */
/* What the architecture keeps in each device. */
#ifndef _ASM_TESSERA_DEVICE_H
#define _ASM_TESSERA_DEVICE_H

struct dev_archdata {
	/* A PCI function whose driver has not yet taken charge of it. See kernel/pci.c. */
	bool untamed;
};

struct pdev_archdata {
};

#endif
