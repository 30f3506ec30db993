// SPDX-License-Identifier: GPL-2.0
/* Takes callers' requests from the base, and passes each on to what it is for. */
#include <linux/async.h>
#include <linux/interrupt.h>
#include <linux/rcupdate.h>
#include <linux/sched.h>
#include <linux/workqueue.h>
#include "exports.h"

/* How long after a restart a request waits for its target to be found again. */
#define PATIENCE (30 * HZ)

static bool is_finding_again;
static struct request_list parked, chores;
static struct task_struct *init_thread;

static void route(const struct export_kind *kind, struct tessera_request *request)
{
	struct export *export = tessera_find_export(kind, request->target);

	if (export)
		kind->serve(export, request);
	else if (is_finding_again)
		push_request(&parked, request);
	else
		host_complete(request, kind->gone);
}

static void dispatch(struct tessera_request *request)
{
	switch (request->operation) {
	case TESSERA_SETTLE ... TESSERA_SHRINK:
		push_request(&chores, request);
		wake_up_process(init_thread);
		break;
	case TESSERA_DISK_READ ... TESSERA_DISK_FLUSH:
		route(&tessera_disks, request);
		break;
	case TESSERA_LINK_STATE ... TESSERA_LINK_RECEIVE:
		route(&tessera_links, request);
		break;
	case TESSERA_FILE_OPEN:
		route(&tessera_characters, request);
		break;
	case TESSERA_FILE_CLOSE ... TESSERA_FILE_INTERRUPT:
		tessera_serve_file(request);
		break;
#ifdef CONFIG_TESSERA_NVME_TWIN
	case TESSERA_TWIN:
		tessera_serve_twin(request);
		break;
#endif
	default:
		host_complete(request, -ENOSYS);
	}
}

static void take_requests(struct tasklet_struct *tasklet)
{
	struct tessera_request *request, *next, *oldest = NULL;

	for (request = host_take(); request; request = next) {
		next = request->next;
		request->next = oldest;
		oldest = request;
	}
	for (request = oldest; request; request = next) {
		next = request->next;
		dispatch(request);
	}
}

static DECLARE_TASKLET(taker, take_requests);

static irqreturn_t requests_arrived(int irq, void *unused)
{
	tasklet_schedule(&taker);
	return IRQ_HANDLED;
}

void tessera_retry_parked(void)
{
	struct request_list again = parked;
	struct tessera_request *request;

	parked.first = NULL;
	local_bh_disable();
	while ((request = pop_request(&again)))
		dispatch(request);
	local_bh_enable();
}

static void stop_waiting(struct work_struct *work)
{
	is_finding_again = false;
	tessera_retry_parked();
}

static void do_chore(struct tessera_request *request)
{
	if (request->operation == TESSERA_SHRINK) {
		tessera_shrink();
	} else {
		wait_for_device_probe();
		tessera_scan();
	}
	host_complete(request, 0);
}

/* The last initcall. It stands in for /init, and for the end of kernel_init(). */
static int __ref serve_for_ever(void)
{
	static DECLARE_DELAYED_WORK(impatience, stop_waiting);

	system_state = SYSTEM_RUNNING;
	rcu_end_inkernel_boot();
	init_thread = current;
	is_finding_again = tessera_boot.is_restart;
	if (is_finding_again)
		schedule_delayed_work(&impatience, PATIENCE);
	BUG_ON(request_irq(tessera_bit_irq(TESSERA_REQUEST_BIT), requests_arrived, 0, "requests",
			   NULL));
	for (;;) {
		struct tessera_request *request;

		set_current_state(TASK_IDLE);
		request = pop_request(&chores);
		if (request) {
			__set_current_state(TASK_RUNNING);
			do_chore(request);
		} else {
			schedule();
		}
	}
}
late_initcall_sync(serve_for_ever);
