/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/* What programs need to use /dev/edu. */
#ifndef EDU_H
#define EDU_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* Starts on the factorial of a number. poll() gives POLLPRI once it is known. */
#define EDU_START	_IOW('e', 1, __u32)
/* Takes the result, or fails with EAGAIN. */
#define EDU_RESULT	_IOR('e', 2, __u32)

#endif
