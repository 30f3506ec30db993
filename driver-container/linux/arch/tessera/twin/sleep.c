// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/nvme0-power, to which root writes `suspend` or `resume`. That takes the one function through
 * the PCI bus's callbacks for system sleep, and so through the driver's, in the order of the PM core.
 */
#include <linux/fs.h>
#include <linux/pm.h>
#include <linux/uaccess.h>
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
	twin->is_asleep = false;
	flush_work(&twin->ctrl->reset_work);
	if (!twin->has_queues && nvme_ctrl_state(twin->ctrl) == NVME_CTRL_LIVE)
		twin_create_queues(twin);
	twin->holds--;
	twin_settle(twin);
	return nvme_state_terminal(twin->ctrl) || twin->is_refused ? -ENODEV : 0;
}

static int suspend(struct twin *twin)
{
	int error;

	twin->holds++;
	flush_work(&twin->ctrl->reset_work);
	twin->is_asleep = true;
	twin_drain(twin, NVME_IO_TIMEOUT);
	/* A controller should have no I/O queues when it is shut down (NVM Express 1.4, 7.6.2). */
	twin_delete_queues(twin);
	error = nvme_state_terminal(twin->ctrl) ? -ENODEV : suspend_device(twin->ctrl->dev);
	if (error)
		release_twin(twin);
	return error;
}

static int resume(struct twin *twin)
{
	int error = wake_device(twin->ctrl->dev, SUSPENDED_FULLY);

	return release_twin(twin) ?: error;
}

static ssize_t write(struct file *file, const char __user *from, size_t size, loff_t *offset)
{
	struct twin *twin = container_of(file->private_data, struct twin, power);
	char word[sizeof("suspend\n")] = {};
	int error = 0;

	if (size >= sizeof(word))
		return -EINVAL;
	if (copy_from_user(word, from, size))
		return -EFAULT;
	guard(device)(twin->ctrl->dev);
	if (sysfs_streq(word, "suspend"))
		error = twin->is_asleep ? 0 : suspend(twin);
	else if (sysfs_streq(word, "resume"))
		error = twin->is_asleep ? resume(twin) : 0;
	else
		error = -EINVAL;
	return error ?: size;
}

void twin_add_power_node(struct twin *twin)
{
	static const struct file_operations operations = { .write = write };

	twin->power = (struct miscdevice) {
		.minor = MISC_DYNAMIC_MINOR,
		.name = kasprintf(GFP_KERNEL, "%s-power", dev_name(twin->ctrl->device)),
		.fops = &operations,
		.parent = twin->ctrl->dev,
		.mode = 0200,
	};
	if (!twin->power.name || misc_register(&twin->power))
		dev_err(twin->ctrl->device, "has no node for suspending it\n");
}
