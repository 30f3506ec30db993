// SPDX-License-Identifier: GPL-2.0
/*
 * Takes one function through the PCI bus's callbacks for system sleep, and so through the driver's,
 * in the order of the PM core.
 */
#include <linux/delay.h>
#include <linux/pm.h>
#include <linux/sched/signal.h>
#include "twin.h"

enum { PREPARED = 1, SUSPENDED, SUSPENDED_LATE, SUSPENDED_FULLY };

/* Undoes the steps up to `reached`. Returns the first error. */
static int wake_device(struct device *dev, int reached)
{
	const struct dev_pm_ops *pm = dev->bus->pm;
	int (*const steps[])(struct device *) = {
		[SUSPENDED] = pm->resume,
		[SUSPENDED_LATE] = pm->resume_early,
		[SUSPENDED_FULLY] = pm->resume_noirq,
	};
	int first = 0;

	for (; reached > PREPARED; reached--) {
		int error = steps[reached](dev);

		first = first ?: error;
	}
	if (reached == PREPARED)
		pm->complete(dev);
	return first;
}

static int suspend_device(struct device *dev)
{
	const struct dev_pm_ops *pm = dev->bus->pm;
	int (*const steps[])(struct device *) = {
		pm->prepare, pm->suspend, pm->suspend_late, pm->suspend_noirq,
	};

	for (int reached = 0; reached < SUSPENDED_FULLY; reached++) {
		int error = steps[reached](dev);

		if (error < 0) {
			wake_device(dev, reached);
			return error;
		}
	}
	return 0;
}

/* The driver has either started a reset, or only changed the controller's power state. */
static int release_twin(struct twin *twin)
{
	flush_work(&twin->ctrl->reset_work);
	if (!twin->has_queues && nvme_ctrl_state(twin->ctrl) == NVME_CTRL_LIVE)
		twin_create_queues(twin);
	twin->holds--;
	twin_settle(twin);
	return nvme_state_terminal(twin->ctrl) || twin->is_refused ? -ENODEV : 0;
}

int twin_sleep(struct twin *twin, unsigned int milliseconds)
{
	struct device *dev = twin->ctrl->dev;
	int error;

	if (!device_trylock(dev))
		return -EBUSY;
	twin->holds++;
	flush_work(&twin->ctrl->reset_work);
	twin_drain(twin, NVME_IO_TIMEOUT);
	/* A controller should have no I/O queues when it is shut down (NVM Express 1.4, 7.6.2). */
	twin_delete_queues(twin);
	error = nvme_state_terminal(twin->ctrl) ? -ENODEV : suspend_device(dev);
	if (!error) {
		do
			msleep_interruptible(milliseconds ?: MSEC_PER_SEC * 3600);
		while (!milliseconds && !signal_pending(current));
		error = wake_device(dev, SUSPENDED_FULLY);
	}
	error = release_twin(twin) ?: error;
	device_unlock(dev);
	return error;
}
