/* SPDX-License-Identifier: GPL-2.0 */
/* There is no table of system calls. These keep the build from listing some as missing. */
#define __ARCH_WANT_NEW_STAT
#define __ARCH_WANT_SYS_CLONE3
#include <asm-generic/unistd.h>
