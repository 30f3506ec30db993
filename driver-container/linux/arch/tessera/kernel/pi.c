// SPDX-License-Identifier: GPL-2.0
/*
 * A Raspberry Pi's xHCI controller loses its firmware when the PCIe bridge is reset. Linux would ask
 * the VideoCore to load it again, but the mailbox belongs to another container.
 */
#include <linux/delay.h>
#include <linux/of.h>
#include <linux/pci.h>
#include <asm/machine.h>

#define VL805 0x3483

static int load_before_probing(struct notifier_block *self, unsigned long event, void *dev)
{
	struct pci_dev *function = to_pci_dev(dev);
	struct device *bridge = pci_find_host_bridge(function->bus)->dev.parent;

	if (event != BUS_NOTIFY_BIND_DRIVER || function->vendor != PCI_VENDOR_ID_VIA ||
	    function->device != VL805 || !bridge ||
	    !of_device_is_compatible(bridge->of_node, "brcm,bcm2711-pcie"))
		return NOTIFY_DONE;
	if (host_load_usb_firmware() < 0)
		pci_err(function, "the board's firmware did not start it\n");
	msleep(1);
	return NOTIFY_DONE;
}

static int __init watch_for_controller(void)
{
	static struct notifier_block notifier = { .notifier_call = load_before_probing };

	return bus_register_notifier(&pci_bus_type, &notifier);
}
subsys_initcall(watch_for_controller);
