// SPDX-License-Identifier: GPL-2.0
/* Linux's messages, a line at a time, under the container's name on Tessera's console. */
#include <linux/console.h>
#include <linux/string.h>
#include <asm/machine.h>

static void write_lines(struct console *console, const char *text, unsigned int size)
{
	const char *end = text + size;

	while (text < end) {
		const char *stop = memchr(text, '\n', end - text) ?: end;

		host_log(text, stop - text);
		text = stop + 1;
	}
}

static struct console console = {
	.name = "tessera",
	.write = write_lines,
	.flags = CON_PRINTBUFFER | CON_ENABLED,
	.index = -1,
};

void __init tessera_setup_console(void)
{
	register_console(&console);
}
