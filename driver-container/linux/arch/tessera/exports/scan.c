// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps the list of exports in step with Linux's devices. No hook tells of every new device, but
 * each comes with a uevent, and those are counted.
 */
#include <linux/mutex.h>
#include <linux/platform_device.h>
#include <linux/workqueue.h>
#include "exports.h"

static const struct export_kind *const kinds[] = {
	&tessera_disks, &tessera_links, &tessera_characters,
};

/* Softirqs read it. None can begin during a change, since nothing there enables interrupts. */
static LIST_HEAD(exports);
static DEFINE_MUTEX(scanning);

bool __weak tessera_is_twinned(struct device *dev)
{
	return false;
}

struct export *tessera_find_export(const struct export_kind *kind, u32 identity)
{
	struct export *export;

	list_for_each_entry(export, &exports, link)
		if (export->identity == identity && export->kind == kind)
			return export;
	return NULL;
}

static struct export *export_of(struct device *dev)
{
	struct export *export;

	list_for_each_entry(export, &exports, link)
		if (export->dev == dev)
			return export;
	return NULL;
}

/* Whether it has been announced, and so is ready for use. */
static bool is_present(struct device *dev)
{
	return dev->kobj.state_add_uevent_sent && !dev->kobj.state_remove_uevent_sent;
}

static void retire(struct export *export)
{
	struct device *dev = export->dev;

	list_del(&export->link);
	export->kind->retire(export);
	put_device(dev);
}

static struct export *find_stale(void)
{
	struct export *export;

	list_for_each_entry(export, &exports, link)
		if (!is_present(export->dev) ||
		    (export->kind->is_stale && export->kind->is_stale(export)))
			return export;
	return NULL;
}

/* For a device whose removal waits until it is no longer used. */
void tessera_withdraw(struct device *dev)
{
	struct export *export = export_of(dev);

	if (export)
		retire(export);
}

static void adopt(struct device *dev, const struct export_kind *kind)
{
	struct tessera_offer offer = { .role = kind->role, .identity = tessera_identity(dev) };
	struct export *export;

	if (tessera_find_export(kind, offer.identity)) {
		dev_err_once(dev, "cannot be told from another device, and is not exported\n");
		return;
	}
	export = kind->adopt(dev, &offer);
	if (!export)
		return;
	*export = (struct export) { .dev = get_device(dev), .kind = kind, .identity = offer.identity };
	list_add_tail(&export->link, &exports);
	host_offer(&offer);
}

/* The `nth` device that is of `kind` and has not been exported, with a reference. */
static struct device *candidate(const struct export_kind *kind, unsigned int nth)
{
	struct kobject *object;

	list_for_each_entry(object, &platform_bus.kobj.kset->list, entry) {
		struct device *dev = kobj_to_dev(object);

		if (is_present(dev) && kind->matches(dev) && !export_of(dev) && !nth--)
			return get_device(dev);
	}
	return NULL;
}

/* Adopting and retiring sleep, and the lists may change meanwhile, so each search starts afresh. */
void tessera_scan(void)
{
	struct export *stale;
	struct device *dev;

	guard(mutex)(&scanning);
	while ((stale = find_stale()))
		retire(stale);
	for (unsigned int index = 0; index < ARRAY_SIZE(kinds); index++) {
		for (unsigned int passed = 0; (dev = candidate(kinds[index], passed));) {
			if (!tessera_is_twinned(dev))
				adopt(dev, kinds[index]);
			passed += !export_of(dev);
			put_device(dev);
		}
	}
	tessera_retry_parked();
}

static void scan_later(struct work_struct *work)
{
	tessera_scan();
}

void tessera_watch_devices(void)
{
	static DECLARE_WORK(work, scan_later);
	static u64 seen;
	u64 events = atomic64_read(&uevent_seqnum);

	if (system_state == SYSTEM_RUNNING && xchg(&seen, events) != events)
		queue_work(system_unbound_wq, &work);
}
