// SPDX-License-Identifier: GPL-2.0
/* Makes the twin's queues, and keeps the twin in step with its controllers. */
#include <linux/delay.h>
#include <linux/pci.h>
#include "../exports/exports.h"
#include "twin.h"

/* These change the form of commands or of their lists, or tie queues together. */
#define UNSUITABLE (NVME_QUIRK_SINGLE_VECTOR | NVME_QUIRK_128_BYTES_SQES | NVME_QUIRK_SHARED_TAGS | \
		    NVME_QUIRK_SKIP_CID_GEN | NVME_QUIRK_DMAPOOL_ALIGN_512)

static LIST_HEAD(twins);

struct twin *twin_of(struct nvme_ctrl *ctrl)
{
	struct twin *twin;

	list_for_each_entry(twin, &twins, link)
		if (twin->ctrl == ctrl)
			return twin;
	return NULL;
}

static bool is_live(struct twin *twin)
{
	return nvme_ctrl_state(twin->ctrl) == NVME_CTRL_LIVE;
}

/* Whatever makes this do nothing ends with another review. */
static void review(struct work_struct *work)
{
	struct twin *twin = container_of(work, struct twin, review);
	struct twin_namespace namespaces[TWIN_MAX_NAMESPACES];
	size_t count;

	flush_work(&twin->ctrl->scan_work);
	count = twin_describe(twin, namespaces);
	if (!twin->serves || twin->is_refused || twin->holds || !is_live(twin))
		return;
	if (host_twin_needs_reset(twin->location) > 0) {
		dev_err(twin->ctrl->device, "resetting the controller for its twin\n");
		nvme_reset_ctrl(twin->ctrl);
	} else if (twin->has_queues) {
		/* A twin that refuses this has come to need a reset, and says so. */
		host_twin_run(twin->location, namespaces, count);
	}
}

void twin_review(struct twin *twin)
{
	queue_work(system_unbound_wq, &twin->review);
}

/* A review, and the reset and second review that it may lead to. */
void twin_settle(struct twin *twin)
{
	twin_review(twin);
	flush_work(&twin->review);
	flush_work(&twin->ctrl->reset_work);
	flush_work(&twin->review);
}

/* NULL for a controller that Linux has to itself. */
struct twin *twin_adopt(struct nvme_ctrl *ctrl)
{
	struct twin *twin = twin_of(ctrl);
	u32 location;
	long answer;

	if (twin || !dev_is_pci(ctrl->dev))
		return twin;
	location = pci_dev_id(to_pci_dev(ctrl->dev));
	answer = host_twin_needs_reset(location);
	if (answer == -ENODEV && !test_bit(NVME_CTRL_STARTED_ONCE, &ctrl->flags))
		dev_err(ctrl->device, "cannot give its twin a vector and doorbells\n");
	if (answer < 0 && answer != -EIO)
		return NULL;
	twin = kzalloc(sizeof(*twin), GFP_KERNEL);
	if (!twin)
		return NULL;
	nvme_get_ctrl(ctrl);
	twin->ctrl = ctrl;
	twin->location = location;
	INIT_WORK(&twin->review, review);
	list_add_tail(&twin->link, &twins);
	return twin;
}

static int submit(struct twin *twin, struct nvme_command *command)
{
	int status = nvme_submit_sync_cmd(twin->ctrl->admin_q, command, NULL, 0);

	return status ? -EREMOTEIO : 0;
}

static int create(struct twin *twin)
{
	struct nvme_ctrl *ctrl = twin->ctrl;
	struct twin_controller limits = {
		.location = twin->location,
		.queue = twin->queue,
		.depth = ctrl->sqsize + 1,
		.stride = 4 << NVME_CAP_STRIDE(ctrl->cap),
		.largest = min(ctrl->max_hw_sectors, U32_MAX >> SECTOR_SHIFT) << SECTOR_SHIFT,
		.has_cache = ctrl->vwc & NVME_CTRL_VWC_PRESENT,
		.timeout_seconds = nvme_io_timeout,
	};
	struct nvme_command completions = {}, submissions = {};
	struct twin_queues queues = {};
	int error;

	if (ctrl->quirks & UNSUITABLE || !to_pci_dev(ctrl->dev)->msix_enabled)
		return -EOPNOTSUPP;
	if (!twin->queue)
		return -ENOSPC;
	error = host_twin_prepare(&limits, &queues);
	if (error)
		return error;

	completions.create_cq = (struct nvme_create_cq) {
		.opcode = nvme_admin_create_cq,
		.prp1 = cpu_to_le64(queues.completions),
		.cqid = cpu_to_le16(twin->queue),
		.qsize = cpu_to_le16(queues.depth - 1),
		.cq_flags = cpu_to_le16(NVME_QUEUE_PHYS_CONTIG | NVME_CQ_IRQ_ENABLED),
		.irq_vector = cpu_to_le16(queues.vector),
	};
	submissions.create_sq = (struct nvme_create_sq) {
		.opcode = nvme_admin_create_sq,
		.prp1 = cpu_to_le64(queues.submissions),
		.sqid = cpu_to_le16(twin->queue),
		.qsize = cpu_to_le16(queues.depth - 1),
		.sq_flags = cpu_to_le16(NVME_QUEUE_PHYS_CONTIG | NVME_SQ_PRIO_MEDIUM),
		.cqid = cpu_to_le16(twin->queue),
	};
	return submit(twin, &completions) ?: submit(twin, &submissions);
}

/* The controller must not have them. If the twin is down, it asks for a reset when it is back. */
void twin_create_queues(struct twin *twin)
{
	bool is_first = !test_bit(NVME_CTRL_STARTED_ONCE, &twin->ctrl->flags);
	int error;

	if (!is_first && !twin->serves)
		return;
	error = create(twin);
	twin->has_queues = !error && is_live(twin);
	/* Another reset cuts commands short, and then makes the queues itself. */
	twin->is_refused = error && error != -EIO && is_live(twin);
	if (twin->is_refused) {
		dev_err(twin->ctrl->device, "cannot give its twin a queue: error %d\n", error);
		host_twin_abandon(twin->location);
	} else {
		twin->serves = true;
	}
}

/* If they cannot be deleted, they stay until the controller is next reset. */
void twin_delete_queues(struct twin *twin)
{
	struct nvme_command submissions = {}, completions = {};

	submissions.delete_queue.opcode = nvme_admin_delete_sq;
	completions.delete_queue.opcode = nvme_admin_delete_cq;
	submissions.delete_queue.qid = completions.delete_queue.qid = cpu_to_le16(twin->queue);
	if (twin->has_queues && !submit(twin, &submissions) && !submit(twin, &completions))
		twin->has_queues = false;
}

/*
 * Stops the twin from submitting, and gives what it has submitted so many jiffies to finish. During
 * a hold, its callers wait for as long as that takes.
 */
void twin_drain(struct twin *twin, unsigned long timeout)
{
	unsigned long deadline = jiffies + timeout;

	while (host_twin_hold(twin->location, twin->holds) > 0 && time_before(jiffies, deadline))
		schedule_timeout_uninterruptible(1);
}

/* The base has one of these at a time. It lasts as long as the resets, which so get its priority. */
static struct tessera_request *summons;

static void answer_summons(struct work_struct *work)
{
	struct twin *twin;

	list_for_each_entry(twin, &twins, link) {
		twin->is_refused = false;
		twin_settle(twin);
	}
	host_complete(summons, 0);
}

void tessera_serve_twin(struct tessera_request *request)
{
	static DECLARE_WORK(work, answer_summons);

	summons = request;
	queue_work(system_unbound_wq, &work);
}
