// SPDX-License-Identifier: GPL-2.0
/* A character device for the tests, which also describes its container, and breaks it. */
#include <linux/blkdev.h>
#include <linux/kfifo.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/poll.h>
#include "testbed.h"

static DEFINE_KFIFO(bytes, char, TESTBED_ROOM);
static DECLARE_WAIT_QUEUE_HEAD(changed);
/* For all of this file's state. */
static DEFINE_MUTEX(lock);
static struct testbed_words kept;
static unsigned int sleepers, files;

static bool is_ready(bool to_write)
{
	return to_write ? !kfifo_is_full(&bytes) : !kfifo_is_empty(&bytes);
}

static ssize_t transfer(struct file *file, char __user *buffer, size_t size, bool is_write)
{
	unsigned int done;
	int error = 0;

	guard(mutex)(&lock);
	while (!is_ready(is_write)) {
		if (file->f_flags & O_NONBLOCK)
			return -EAGAIN;
		sleepers++;
		mutex_unlock(&lock);
		error = wait_event_interruptible(changed, is_ready(is_write));
		mutex_lock(&lock);
		sleepers--;
		if (error)
			return error;
	}
	if (is_write)
		error = kfifo_from_user(&bytes, buffer, size, &done);
	else
		error = kfifo_to_user(&bytes, buffer, size, &done);
	wake_up_interruptible(&changed);
	return error ?: (ssize_t)done;
}

static ssize_t testbed_read(struct file *file, char __user *into, size_t size, loff_t *at)
{
	return transfer(file, into, size, false);
}

static ssize_t testbed_write(struct file *file, const char __user *from, size_t size, loff_t *at)
{
	return transfer(file, (char __user *)from, size, true);
}

static __poll_t testbed_poll(struct file *file, poll_table *table)
{
	poll_wait(file, &changed, table);
	return (is_ready(false) ? EPOLLIN | EPOLLRDNORM : 0) |
	       (is_ready(true) ? EPOLLOUT | EPOLLWRNORM : 0);
}

static long exchange(unsigned int command, void __user *argument)
{
	struct testbed_words given = kept;

	if ((command & IOC_IN) && copy_from_user(&given, argument, sizeof(given)))
		return -EFAULT;
	if ((command & IOC_OUT) && copy_to_user(argument, &kept, sizeof(kept)))
		return -EFAULT;
	kept = given;
	return 0;
}

static int has_size(struct device *dev, const void *size)
{
	return dev->type == &disk_type &&
	       get_capacity(dev_to_disk(dev)) << SECTOR_SHIFT == *(const u64 *)size;
}

static long describe(unsigned int command, struct testbed_list __user *argument)
{
	struct testbed_list list = { };
	char *at = list.text, *end = at + sizeof(list.text);
	struct pci_dev *function = NULL;
	struct device *disk;

	if (command == TESTBED_FUNCTIONS) {
		for_each_pci_dev(function)
			at += scnprintf(at, end - at, "%04x:%04x@%02x ", function->vendor,
					function->device, PCI_SLOT(function->devfn));
	} else {
		if (get_user(list.disk_bytes, &argument->disk_bytes))
			return -EFAULT;
		disk = class_find_device(&block_class, NULL, &list.disk_bytes, has_size);
		if (!disk)
			return -ENODEV;
		for (struct device *dev = disk; dev; dev = dev->parent)
			if (dev->driver)
				at += scnprintf(at, end - at, "%s ", dev->driver->name);
		put_device(disk);
	}
	return copy_to_user(argument, &list, sizeof(list)) ? -EFAULT : 0;
}

static long use_memory(unsigned long mib)
{
	struct page *page, *next;
	LIST_HEAD(pages);
	long error = 0;

	for (unsigned long left = mib << (20 - PAGE_SHIFT); left; left--) {
		page = alloc_page(GFP_KERNEL);
		if (!page) {
			error = -ENOMEM;
			break;
		}
		*(struct page **)page_address(page) = page;
		list_add(&page->lru, &pages);
	}
	list_for_each_entry_safe(page, next, &pages, lru) {
		if (*(struct page **)page_address(page) != page)
			error = -EIO;
		__free_page(page);
	}
	return error;
}

static long testbed_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	static int *nowhere;

	guard(mutex)(&lock);
	switch (command) {
	case TESTBED_INCREMENT:
		return argument + 1;
	case TESTBED_SET:
	case TESTBED_GET:
	case TESTBED_SWAP:
		return exchange(command, (void __user *)argument);
	case TESTBED_SLEEPERS:
		return sleepers;
	case TESTBED_FILES:
		return files;
	case TESTBED_DRIVERS:
	case TESTBED_FUNCTIONS:
		return describe(command, (void __user *)argument);
	case TESTBED_USE_MEMORY:
		return use_memory(argument);
	case TESTBED_NULL:
		return READ_ONCE(*READ_ONCE(nowhere));
	case TESTBED_BUG:
		BUG();
	case TESTBED_HANG:
		local_irq_disable();
		for (;;)
			cpu_relax();
	default:
		return -ENOTTY;
	}
}

static int testbed_open(struct inode *inode, struct file *file)
{
	guard(mutex)(&lock);
	files++;
	return stream_open(inode, file);
}

static int testbed_release(struct inode *inode, struct file *file)
{
	guard(mutex)(&lock);
	files--;
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = testbed_open,
	.release = testbed_release,
	.read = testbed_read,
	.write = testbed_write,
	.poll = testbed_poll,
	.unlocked_ioctl = testbed_ioctl,
};

static struct miscdevice testbed = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "testbed0",
	.fops = &operations,
};
module_misc_device(testbed);

MODULE_DESCRIPTION("A character device for Tessera's tests");
MODULE_LICENSE("GPL");
