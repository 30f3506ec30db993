// SPDX-License-Identifier: GPL-2.0
/* Tasks, which are all kernel threads, as coroutines. */
#include <linux/sched.h>
#include <linux/sched/task.h>
#include <linux/sched/task_stack.h>
#include <asm/machine.h>
#include <asm/switch_to.h>

struct task_struct *tessera_current = &init_task;

static void start_task(struct task_struct *from)
{
	schedule_tail(from);
	do_exit(current->thread.body(current->thread.argument));
}

int copy_thread(struct task_struct *task, const struct kernel_clone_args *arguments)
{
	unsigned long top = (unsigned long)task_stack_page(task) + THREAD_SIZE;

	if (!arguments->fn)
		return -EINVAL;
	task->thread = (struct thread_struct) {
		.stack_pointer = tessera_prepare_stack(top, start_task),
		.body = arguments->fn,
		.argument = arguments->fn_arg,
	};
	return 0;
}

struct task_struct *__switch_to(struct task_struct *from, struct task_struct *to)
{
	tessera_current = to;
	return tessera_switch_stack(from, &from->thread.stack_pointer, to->thread.stack_pointer);
}

void flush_thread(void)
{
}
