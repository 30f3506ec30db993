// SPDX-License-Identifier: GPL-2.0
/*
 * Linux's NVMe driver has no notifiers. But its core, its PCI half and its ioctls are separate
 * objects, so the linker can send their calls to each other here first: see --wrap in ../Makefile.
 * The driver's source and objects are as they would be without this.
 */
#include "sleep.h"
#include "twin.h"

/* Linux waits for nothing before a reset. This only saves sending a command twice. */
#define RESET_PATIENCE (HZ / 20)

#define HOOK(name) typeof(name) __real_##name, __wrap_##name

HOOK(nvme_init_ctrl_finish);
int __wrap_nvme_init_ctrl_finish(struct nvme_ctrl *ctrl, bool was_suspended)
{
	int error = __real_nvme_init_ctrl_finish(ctrl, was_suspended);

	/* Shadow doorbells are for all queues or none, and would lie in memory that the twin lacks. */
	if (twin_adopt(ctrl))
		ctrl->oacs &= ~NVME_CTRL_OACS_DBBUF_SUPP;
	return error;
}

/* The number can be set only before any queue exists, so Linux's own request has to ask for one more. */
HOOK(nvme_set_queue_count);
int __wrap_nvme_set_queue_count(struct nvme_ctrl *ctrl, int *count)
{
	struct twin *twin = twin_of(ctrl);
	int error;

	if (!twin)
		return __real_nvme_set_queue_count(ctrl, count);
	++*count;
	error = __real_nvme_set_queue_count(ctrl, count);
	twin->queue = !error && *count > 1 ? (*count)-- : 0;
	return error;
}

/* The end of a probe or a reset. The next reset cannot begin before this returns. */
HOOK(nvme_start_ctrl);
void __wrap_nvme_start_ctrl(struct nvme_ctrl *ctrl)
{
	bool is_probe = !test_bit(NVME_CTRL_STARTED_ONCE, &ctrl->flags);
	struct twin *twin = twin_of(ctrl);

	if (twin)
		twin_create_queues(twin);
	__real_nvme_start_ctrl(ctrl);
	if (!twin)
		return;
	twin_review(twin);
	/* A review may wait for a scan that needs a reset, so only a probe can wait for one. */
	if (is_probe && current_work() != &ctrl->reset_work)
		flush_work(&twin->review);
}

/* The driver calls this just before it disables the controller, whatever the reason. */
HOOK(nvme_quiesce_io_queues);
void __wrap_nvme_quiesce_io_queues(struct nvme_ctrl *ctrl)
{
	struct twin *twin = twin_of(ctrl);

	if (twin) {
		twin->has_queues = false;
		twin_drain(twin, RESET_PATIENCE);
	}
	__real_nvme_quiesce_io_queues(ctrl);
}

HOOK(nvme_change_ctrl_state);
bool __wrap_nvme_change_ctrl_state(struct nvme_ctrl *ctrl, enum nvme_ctrl_state state)
{
	struct twin *twin = twin_of(ctrl);

	if (twin && state == NVME_CTRL_DELETING)
		host_twin_abandon(twin->location);
	return __real_nvme_change_ctrl_state(ctrl, state);
}

/* A command from an ioctl, such as Format, may want the queues idle, and may change namespaces. */
#define DISRUPTIVE (NVME_CMD_EFFECTS_CSE_MASK | NVME_CMD_EFFECTS_NIC | NVME_CMD_EFFECTS_NCC)

HOOK(nvme_passthru_start);
u32 __wrap_nvme_passthru_start(struct nvme_ctrl *ctrl, struct nvme_ns *ns, u8 opcode)
{
	u32 effects = __real_nvme_passthru_start(ctrl, ns, opcode);
	struct twin *twin = twin_of(ctrl);

	if (twin && effects & DISRUPTIVE) {
		twin->holds++;
		twin_drain(twin, NVME_IO_TIMEOUT);
	}
	return effects;
}

HOOK(nvme_passthru_end);
void __wrap_nvme_passthru_end(struct nvme_ctrl *ctrl, struct nvme_ns *ns, u32 effects,
			      struct nvme_command *command, int status)
{
	struct twin *twin = twin_of(ctrl);

	__real_nvme_passthru_end(ctrl, ns, effects, command, status);
	if (twin && effects & DISRUPTIVE) {
		twin->holds--;
		twin_review(twin);
	}
}

HOOK(nvme_dev_ioctl);
long __wrap_nvme_dev_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct twin *twin = twin_of(file->private_data);

	if (!twin || command != TESSERA_NVME_SLEEP)
		return __real_nvme_dev_ioctl(file, command, argument);
	return argument > INT_MAX ? -EINVAL : twin_sleep(twin, argument);
}
