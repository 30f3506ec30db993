// SPDX-License-Identifier: GPL-2.0
/*
 * Access to "user" memory. An application's pointer means nothing here, except within the range
 * that it lent with its call. Any other is a fault, so it cannot name the container's own memory.
 */
#include <linux/sched.h>
#include <linux/uaccess.h>
#include <asm/machine.h>

/* Where the copy of a range is, or NULL. */
static void *locate(const void __user *address, unsigned long size, bool is_write)
{
	struct tessera_window *window = current->thread.window;
	unsigned long offset;

	if (!window || !size)
		return NULL;
	offset = (unsigned long)address - window->address;
	if (offset > window->size || size > window->size - offset)
		return NULL;
	if (is_write) {
		window->written_from = min(window->written_from, offset);
		window->written_to = max(window->written_to, offset + size);
	}
	return window->copy + offset;
}

unsigned long raw_copy_from_user(void *to, const void __user *from, unsigned long size)
{
	void *copy = locate(from, size, false);

	if (!copy)
		return size;
	memcpy(to, copy, size);
	return 0;
}

unsigned long raw_copy_to_user(void __user *to, const void *from, unsigned long size)
{
	void *copy = locate(to, size, true);

	if (!copy)
		return size;
	memcpy(copy, from, size);
	return 0;
}

unsigned long __clear_user(void __user *to, unsigned long size)
{
	void *copy = locate(to, size, true);

	if (!copy)
		return size;
	memset(copy, 0, size);
	return 0;
}
