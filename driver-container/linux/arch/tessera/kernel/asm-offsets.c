// SPDX-License-Identifier: GPL-2.0
/* Kbuild needs this file. The assembly uses no offsets into C's structures. */
#define COMPILE_OFFSETS
#include <linux/kbuild.h>
