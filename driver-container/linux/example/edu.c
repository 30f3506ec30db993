// SPDX-License-Identifier: GPL-2.0
/*
 * A driver for QEMU's "edu" device, as an ordinary out-of-tree module. write() stores a message in
 * the device by DMA, read() fetches it the same way, and ioctls have it work out factorials.
 */
#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/poll.h>
#include "edu.h"

/* From QEMU's docs/specs/edu.rst. */
#define FACTORIAL		0x08
#define STATUS			0x20
#define   STATUS_INTERRUPT	BIT(7)
#define CAUSES			0x24
#define   CAUSE_FACTORIAL	BIT(0)
#define   CAUSE_DMA		BIT(8)
#define ACKNOWLEDGE		0x64
#define DMA_SOURCE		0x80
#define DMA_DESTINATION		0x88
#define DMA_COUNT		0x90
#define DMA_COMMAND		0x98
#define   DMA_START		BIT(0)
#define   DMA_TO_RAM		BIT(1)
#define   DMA_INTERRUPT		BIT(2)
#define DEVICE_MEMORY		0x40000

#define MAX_MESSAGE		1024

enum factorial_state { IDLE, WORKING, KNOWN };

struct edu {
	struct miscdevice node;
	void __iomem *registers;

	/* Held for a whole read or write. */
	struct mutex lock;
	void *buffer;
	dma_addr_t buffer_address;
	size_t stored;
	struct completion copied;

	atomic_t factorial;
	wait_queue_head_t pollers;
};

static struct edu *edu_of(struct file *file)
{
	return container_of(file->private_data, struct edu, node);
}

static irqreturn_t edu_interrupt(int irq, void *data)
{
	struct edu *edu = data;
	u32 causes = readl(edu->registers + CAUSES);

	writel(causes, edu->registers + ACKNOWLEDGE);
	if (causes & CAUSE_DMA)
		complete(&edu->copied);
	if (causes & CAUSE_FACTORIAL) {
		atomic_set(&edu->factorial, KNOWN);
		wake_up_interruptible(&edu->pollers);
	}
	return IRQ_RETVAL(causes);
}

static int edu_copy(struct edu *edu, u64 from, u64 to, size_t size, u32 direction)
{
	reinit_completion(&edu->copied);
	writeq(from, edu->registers + DMA_SOURCE);
	writeq(to, edu->registers + DMA_DESTINATION);
	writeq(size, edu->registers + DMA_COUNT);
	writeq(DMA_START | DMA_INTERRUPT | direction, edu->registers + DMA_COMMAND);
	return wait_for_completion_timeout(&edu->copied, 10 * HZ) ? 0 : -EIO;
}

static ssize_t edu_write(struct file *file, const char __user *from, size_t size, loff_t *position)
{
	struct edu *edu = edu_of(file);
	int error;

	if (size > MAX_MESSAGE)
		return -EMSGSIZE;
	guard(mutex)(&edu->lock);
	if (copy_from_user(edu->buffer, from, size))
		return -EFAULT;
	error = size ? edu_copy(edu, edu->buffer_address, DEVICE_MEMORY, size, 0) : 0;
	edu->stored = error ? 0 : size;
	/* From here on only the device has it. */
	memset(edu->buffer, 0, size);
	return error ?: size;
}

static ssize_t edu_read(struct file *file, char __user *to, size_t size, loff_t *position)
{
	struct edu *edu = edu_of(file);
	int error;

	guard(mutex)(&edu->lock);
	if (*position >= edu->stored)
		return 0;
	error = edu_copy(edu, DEVICE_MEMORY, edu->buffer_address, edu->stored, DMA_TO_RAM);
	return error ?: simple_read_from_buffer(to, size, position, edu->buffer, edu->stored);
}

static long edu_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct edu *edu = edu_of(file);
	u32 __user *number = (u32 __user *)argument;
	u32 value;

	switch (command) {
	case EDU_START:
		if (get_user(value, number))
			return -EFAULT;
		if (atomic_xchg(&edu->factorial, WORKING) == WORKING)
			return -EBUSY;
		writel(value, edu->registers + FACTORIAL);
		return 0;
	case EDU_RESULT:
		if (atomic_cmpxchg(&edu->factorial, KNOWN, IDLE) != KNOWN)
			return -EAGAIN;
		value = readl(edu->registers + FACTORIAL);
		return put_user(value, number);
	default:
		return -ENOTTY;
	}
}

static __poll_t edu_poll(struct file *file, poll_table *table)
{
	struct edu *edu = edu_of(file);

	poll_wait(file, &edu->pollers, table);
	return EPOLLIN | EPOLLOUT | (atomic_read(&edu->factorial) == KNOWN ? EPOLLPRI : 0);
}

static const struct file_operations edu_operations = {
	.owner = THIS_MODULE,
	.read = edu_read,
	.write = edu_write,
	.unlocked_ioctl = edu_ioctl,
	.poll = edu_poll,
};

static int edu_probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	struct device *dev = &pci->dev;
	struct edu *edu = devm_kzalloc(dev, sizeof(*edu), GFP_KERNEL);
	int error;

	if (!edu)
		return -ENOMEM;
	mutex_init(&edu->lock);
	init_completion(&edu->copied);
	init_waitqueue_head(&edu->pollers);
	pci_set_drvdata(pci, edu);

	error = pcim_enable_device(pci) ?: pcim_iomap_regions(pci, BIT(0), KBUILD_MODNAME);
	if (error)
		return error;
	edu->registers = pcim_iomap_table(pci)[0];

	pci_set_master(pci);
	dma_set_mask_and_coherent(dev, DMA_BIT_MASK(64));
	edu->buffer = dmam_alloc_coherent(dev, MAX_MESSAGE, &edu->buffer_address, GFP_KERNEL);
	if (!edu->buffer)
		return -ENOMEM;

	error = pci_alloc_irq_vectors(pci, 1, 1, PCI_IRQ_ALL_TYPES);
	if (error < 0)
		return error;
	error = devm_request_irq(dev, pci_irq_vector(pci, 0), edu_interrupt, IRQF_SHARED,
				 KBUILD_MODNAME, edu);
	if (error)
		return error;
	writel(STATUS_INTERRUPT, edu->registers + STATUS);

	edu->node.name = "edu";
	edu->node.minor = MISC_DYNAMIC_MINOR;
	edu->node.fops = &edu_operations;
	edu->node.parent = dev;
	return misc_register(&edu->node);
}

static void edu_remove(struct pci_dev *pci)
{
	struct edu *edu = pci_get_drvdata(pci);

	misc_deregister(&edu->node);
}

static const struct pci_device_id edu_ids[] = {
	{ PCI_DEVICE(0x1234, 0x11e8) },
	{ }
};
MODULE_DEVICE_TABLE(pci, edu_ids);

static struct pci_driver edu_driver = {
	.name = KBUILD_MODNAME,
	.id_table = edu_ids,
	.probe = edu_probe,
	.remove = edu_remove,
	/* Open files point at the device, so it stays for as long as the module does. */
	.driver.suppress_bind_attrs = true,
};
module_pci_driver(edu_driver);

MODULE_DESCRIPTION("QEMU's edu device");
MODULE_LICENSE("GPL");
