// SPDX-License-Identifier: GPL-2.0
/*
 * Lets a test point QEMU's `edu` device anywhere. /dev/stray takes the commands of the isolation
 * tests' probe that concern its device, as text, and answers over the start of that.
 */
#include <linux/dma-mapping.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/uaccess.h>

#define COMMAND_SIZE	128
#define RUN		_IOWR('t', 0, char[COMMAND_SIZE])

static void __iomem *registers;
static u64 *memory;
static dma_addr_t bus;

/* `registers` and `memory` count from 0 in a command. */
static int run(const char *command, u64 *answer)
{
	u64 offset, value;

	if (sysfs_streq(command, "device claim 0 bus"))
		*answer = bus;
	else if (sscanf(command, "device peek %llu", &offset) == 1)
		*answer = readl(registers + offset % PAGE_SIZE);
	else if (sscanf(command, "device poke %llu %llu", &offset, &value) == 2)
		writel(value, registers + offset % PAGE_SIZE);
	else if (sysfs_streq(command, "load 0"))
		*answer = READ_ONCE(*memory);
	else if (sscanf(command, "store 0 %llu", &value) == 1)
		WRITE_ONCE(*memory, value);
	else
		return -EINVAL;
	return 0;
}

static long stray_ioctl(struct file *file, unsigned int request, unsigned long argument)
{
	char command[COMMAND_SIZE + 1] = { };
	u64 answer = 0;

	if (request != RUN)
		return -ENOTTY;
	if (copy_from_user(command, (void __user *)argument, COMMAND_SIZE))
		return -EFAULT;
	return run(command, &answer) ?: put_user(answer, (u64 __user *)argument);
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = stray_ioctl,
};

static struct miscdevice node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "stray",
	.fops = &operations,
};

static int stray_probe(struct pci_dev *function, const struct pci_device_id *id)
{
	int error = registers ? -EBUSY : pcim_enable_device(function);

	if (error)
		return error;
	pci_set_master(function);
	registers = pcim_iomap(function, 0, 0);
	memory = dmam_alloc_coherent(&function->dev, PAGE_SIZE, &bus, GFP_KERNEL);
	return registers && memory ? misc_register(&node) : -ENOMEM;
}

static const struct pci_device_id ids[] = { { PCI_DEVICE(0x1234, 0x11e8) }, { } };

static struct pci_driver stray = {
	.name = "stray",
	.id_table = ids,
	.probe = stray_probe,
};
module_pci_driver(stray);

MODULE_DESCRIPTION("A driver whose DMA goes astray, for Tessera's tests");
MODULE_LICENSE("GPL");
