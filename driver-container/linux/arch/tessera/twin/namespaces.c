// SPDX-License-Identifier: GPL-2.0
/* Which namespaces are the twin's. The container exports the others as it would without one. */
#include "../exports/exports.h"
#include "twin.h"

/* Plain sectors, with no metadata or zones. */
static bool suits_twin(struct nvme_ns *ns)
{
	struct nvme_ns_head *head = ns->head;

	return head->ns_id <= TWIN_MAX_NAMESPACES && head->ids.csi == NVME_CSI_NVM && !head->ms &&
	       head->lba_shift >= SECTOR_SHIFT && head->lba_shift <= PAGE_SHIFT;
}

size_t twin_describe(struct twin *twin, struct twin_namespace into[TWIN_MAX_NAMESPACES])
{
	struct nvme_ns *ns;
	size_t count = 0;

	guard(mutex)(&twin->ctrl->namespaces_lock);
	twin->noticed = 0;
	list_for_each_entry(ns, &twin->ctrl->namespaces, list) {
		if (!suits_twin(ns) || count == TWIN_MAX_NAMESPACES)
			continue;
		twin->noticed |= BIT(ns->head->ns_id - 1);
		if (test_bit(NVME_NS_REMOVING, &ns->flags) || !get_capacity(ns->disk))
			continue;
		into[count++] = (struct twin_namespace) {
			.sectors = nvme_sect_to_lba(ns->head, get_capacity(ns->disk)),
			.sector = BIT(ns->head->lba_shift),
			.id = ns->head->ns_id,
			.number = ns->head->instance,
			.read_only = get_disk_ro(ns->disk),
		};
	}
	return count;
}

bool tessera_is_twinned(struct device *dev)
{
	struct nvme_ns *ns;
	struct twin *twin;

	if (dev->type != &disk_type || dev_to_disk(dev)->fops != &nvme_bdev_ops)
		return false;
	ns = nvme_get_ns_from_dev(dev);
	twin = twin_of(ns->ctrl);
	if (!twin || !twin->serves || !suits_twin(ns))
		return false;
	/* It has been attached since the last review. */
	if (!(twin->noticed & BIT(ns->head->ns_id - 1)))
		twin_review(twin);
	return true;
}
