/* SPDX-License-Identifier: GPL-2.0 */
/* As much as a domain's configuration holds, and a NUL byte. */
#define COMMAND_LINE_SIZE 2049
