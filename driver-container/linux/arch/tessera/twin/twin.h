/* SPDX-License-Identifier: GPL-2.0 */
/* The control plane of the NVMe twin. base/src/twin.rs passes these calls on to it. */
#ifndef _TESSERA_TWIN_H
#define _TESSERA_TWIN_H

#include <asm/machine.h>
#include "nvme.h"

/* As in ipc/interfaces/src/nvme_twin.rs. */
#define TWIN_MAX_NAMESPACES 32

struct twin_controller {
	u32 location, queue, depth, stride, largest, has_cache, timeout_seconds;
};

struct twin_queues {
	u64 submissions, completions;
	u32 depth, vector;
};

struct twin_namespace {
	u64 sectors;
	u32 sector, id, number, read_only;
};

/* Each gives -EIO while the twin is down, and -EPERM if there is none. */
long host_twin_prepare(const struct twin_controller *controller, struct twin_queues *queues);
long host_twin_run(u32 location, const struct twin_namespace *namespaces, size_t count);
long host_twin_hold(u32 location, u32 indefinitely);
long host_twin_abandon(u32 location);
long host_twin_needs_reset(u32 location);

/*
 * A controller in which the twin has a share. It is never freed. Linux's threads give way to each
 * other only when they sleep, so its fields need no lock, but must be looked at again after a sleep.
 */
struct twin {
	struct list_head link;
	struct nvme_ctrl *ctrl;
	u32 location;
	/* The id that is kept from Linux's driver, or 0 if the controller has none to spare. */
	u16 queue;
	/* The twin serves its namespaces. That is settled at the first start. */
	bool serves;
	bool has_queues;
	/* They could not be made, and another reset would only fail likewise. */
	bool is_refused;
	/* How many want the twin to stay as it is, although the controller is live. */
	unsigned int holds;
	/* A bit for each namespace that has been left to the twin, from id 1 on. */
	u32 noticed;
	/* Lets the twin run, or resets the controller for it. */
	struct work_struct review;
};

/* controller.c */
struct twin *twin_of(struct nvme_ctrl *ctrl);
struct twin *twin_adopt(struct nvme_ctrl *ctrl);
void twin_create_queues(struct twin *twin);
void twin_delete_queues(struct twin *twin);
void twin_drain(struct twin *twin, unsigned long timeout);
void twin_review(struct twin *twin);
void twin_settle(struct twin *twin);

/* namespaces.c */
size_t twin_describe(struct twin *twin, struct twin_namespace into[TWIN_MAX_NAMESPACES]);

/* sleep.c */
int twin_sleep(struct twin *twin, unsigned int milliseconds);

#endif
