/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
#ifndef _TESSERA_TWIN_SLEEP_H
#define _TESSERA_TWIN_SLEEP_H

#include <linux/ioctl.h>

/*
 * For the node of a controller that has a twin, such as /dev/nvme0. Suspends it until a signal comes
 * or, unless the argument is 0, so many milliseconds have passed. Returns when it has resumed.
 */
#define TESSERA_NVME_SLEEP _IO('N', 0xf0)

#endif
