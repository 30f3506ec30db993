/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/* /dev/testbed0, 1 and so on, one for each container. What is written to one is read back. */
#ifndef _TESTBED_H
#define _TESTBED_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* The bytes that can wait to be read. */
#define TESTBED_ROOM 256

struct testbed_words {
	__u64 words[40];
};

struct testbed_list {
	__u64 disk_bytes;
	char text[504];
};

/* Returns its argument plus one. */
#define TESTBED_INCREMENT	_IO(0xf5, 0)
#define TESTBED_SET		_IOW(0xf5, 1, struct testbed_words)
#define TESTBED_GET		_IOR(0xf5, 2, struct testbed_words)
#define TESTBED_SWAP		_IOWR(0xf5, 3, struct testbed_words)
/* Returns how many callers are waiting in read() or write(). */
#define TESTBED_SLEEPERS	_IO(0xf5, 4)
/* Returns how many files are open. */
#define TESTBED_FILES		_IO(0xf5, 5)

/* The drivers on the way from the disk of that size to its bus, each followed by a space. */
#define TESTBED_DRIVERS		_IOWR(0xf5, 16, struct testbed_list)
/* Likewise every PCI function, as VENDOR:PRODUCT@SLOT. */
#define TESTBED_FUNCTIONS	_IOR(0xf5, 17, struct testbed_list)
/* Takes so many MiB of Linux's memory, checks that it holds what is written, and frees it. */
#define TESTBED_USE_MEMORY	_IO(0xf5, 18)

/* None of these returns. */
#define TESTBED_NULL		_IO(0xf5, 32)
#define TESTBED_BUG		_IO(0xf5, 33)
#define TESTBED_HANG		_IO(0xf5, 34)

#endif
