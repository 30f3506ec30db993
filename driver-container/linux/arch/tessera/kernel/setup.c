// SPDX-License-Identifier: GPL-2.0
/* Linux's start and its end. */
#include <linux/cpu.h>
#include <linux/init.h>
#include <linux/random.h>
#include <linux/reboot.h>
#include <linux/sched/debug.h>
#include <linux/start_kernel.h>
#include <asm/machine.h>
#include <asm/setup.h>

struct tessera_boot tessera_boot;
void (*pm_power_off)(void);

void __init tessera_start(const struct tessera_boot *boot)
{
	tessera_boot = *boot;
	start_kernel();
}

void __init setup_arch(char **command_line)
{
	u64 now = host_now();

	tessera_setup_console();
	memcpy(boot_command_line, tessera_boot.parameters,
	       min(tessera_boot.parameters_size, COMMAND_LINE_SIZE - 1));
	*command_line = boot_command_line;
	parse_early_param();

	/* The seed is the same at every restart. */
	add_device_randomness(&now, sizeof(now));
	add_bootloader_randomness(tessera_boot.seed, sizeof(tessera_boot.seed));
	tessera_setup_memory();
	tessera_setup_tree();
}

/* A panic comes here too. To init, each of these is a fault of the service. */
void machine_restart(char *command)
{
	host_abort();
}

void machine_halt(void)
{
	host_abort();
}

void machine_power_off(void)
{
	host_abort();
}

void show_regs(struct pt_regs *registers)
{
}

/* Without frame pointers, the addresses of code on the stack are the best there is. */
void show_stack(struct task_struct *task, unsigned long *word, const char *level)
{
	task = task ?: current;
	word = word ?: task == current ? __builtin_frame_address(0) :
					 (void *)task->thread.stack_pointer;
	for (; (void *)word < task->stack + THREAD_SIZE; word++)
		if (__kernel_text_address(*word))
			printk("%s  %#lx\n", level, *word);
}
