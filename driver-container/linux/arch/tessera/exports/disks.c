// SPDX-License-Identifier: GPL-2.0
/* Block devices. Their data passes through one bounce buffer, which the base shares out. */
#include <linux/bio.h>
#include <linux/blkdev.h>
#include <linux/file.h>
#include <linux/major.h>
#include "exports.h"

#define BOUNCE_ORDER		9
#define LEAST_BOUNCE_ORDER	6
#define MINORS			16

struct disk {
	struct export export;
	struct file *file;
	struct block_device *device;
	/* Linux changes this with the medium. */
	u64 sequence;
	struct request_list waiting;
	/* Submitting can sleep, as during a reset, and must not hold up other disks. */
	struct work_struct work;
};

static struct disk *to_disk(struct export *export)
{
	return container_of(export, struct disk, export);
}

static void finish(struct bio *bio)
{
	host_complete(bio->bi_private, bio->bi_status ? -EREMOTEIO : 0);
	bio_put(bio);
}

static void submit(struct disk *disk, struct tessera_request *request)
{
	blk_opf_t operation = request->operation == TESSERA_DISK_READ ? REQ_OP_READ :
									REQ_OP_WRITE | REQ_SYNC;
	const struct tessera_piece *piece = request->buffer, *end = piece + request->size;
	struct bio *last = NULL;

	if (request->operation == TESSERA_DISK_FLUSH)
		last = bio_alloc(disk->device, 0, operation | REQ_PREFLUSH, GFP_NOIO);
	/* Each but the last is chained to the next, and submitted. */
	for (; piece < end; piece++) {
		last = blk_next_bio(last, disk->device, 1, operation, GFP_NOIO);
		last->bi_iter.bi_sector = piece->offset >> SECTOR_SHIFT;
		__bio_add_page(last, virt_to_page(piece->data), piece->size,
			       offset_in_page(piece->data));
	}
	last->bi_private = request;
	last->bi_end_io = finish;
	submit_bio(last);
}

static void submit_waiting(struct work_struct *work)
{
	struct disk *disk = container_of(work, struct disk, work);
	struct tessera_request *request;
	struct blk_plug plug;

	blk_start_plug(&plug);
	while ((request = pop_request(&disk->waiting)))
		submit(disk, request);
	blk_finish_plug(&plug);
}

static bool is_stale(struct export *export)
{
	return to_disk(export)->device->bd_disk->diskseq != to_disk(export)->sequence;
}

static void serve(struct export *export, struct tessera_request *request)
{
	if (is_stale(export)) {
		host_complete(request, -EREMOTEIO);
		return;
	}
	push_request(&to_disk(export)->waiting, request);
	queue_work(system_highpri_wq, &to_disk(export)->work);
}

static bool matches(struct device *dev)
{
	return dev->type == &disk_type && get_capacity(dev_to_disk(dev)) &&
	       !(dev_to_disk(dev)->flags & GENHD_FL_HIDDEN);
}

/* It is taken when the first disk appears, and kept. */
static bool offer_bounce(struct tessera_offer *offer)
{
	static unsigned int order;
	static void *buffer;

	for (unsigned int try = BOUNCE_ORDER; !buffer && try >= LEAST_BOUNCE_ORDER; try--) {
		order = try;
		buffer = (void *)__get_free_pages(GFP_KERNEL | __GFP_NORETRY | __GFP_NOWARN, order);
	}
	offer->bounce = buffer;
	offer->bounce_size = PAGE_SIZE << order;
	return buffer;
}

/* The first name of a pattern gets the minor number, so each pattern needs a range of its own. */
static void offer_name(struct tessera_offer *offer, struct gendisk *gendisk)
{
	unsigned int part = tessera_pattern(offer, gendisk->disk_name);
	bool is_extended = gendisk->major == BLOCK_EXT_MAJOR;

	if (!strchr(offer->pattern, '#'))
		strcpy(offer->pattern + min(strlen(offer->pattern), 2), "?");
	offer->major = gendisk->major;
	offer->minors = is_extended ? MINORS : gendisk->minors;
	/* nvme#n1 starts at 0, and mmcblk#boot0 after mmcblk#. */
	if (!strchr("#?", offer->pattern[strlen(offer->pattern) - 1]))
		offer->minor = (is_extended ? part - 1 : part + 1) % 256 << 12;
	offer->mode = 0660;
}

static struct export *adopt(struct device *dev, struct tessera_offer *offer)
{
	struct gendisk *gendisk = dev_to_disk(dev);
	blk_mode_t mode = BLK_OPEN_READ | (get_disk_ro(gendisk) ? 0 : BLK_OPEN_WRITE);
	struct disk *disk __free(kfree) = kzalloc(sizeof(*disk), GFP_KERNEL);

	if (!disk || !offer_bounce(offer)) {
		dev_err(dev, "is not exported: the container has too little memory\n");
		return NULL;
	}
	if (queue_logical_block_size(gendisk->queue) > PAGE_SIZE)
		return NULL;
	disk->file = bdev_file_open_by_dev(dev->devt, mode, NULL, NULL);
	if (IS_ERR(disk->file))
		return NULL;
	disk->device = file_bdev(disk->file);
	disk->sequence = gendisk->diskseq;
	INIT_WORK(&disk->work, submit_waiting);

	offer_name(offer, gendisk);
	offer->bytes = bdev_nr_bytes(disk->device);
	offer->sector = bdev_logical_block_size(disk->device);
	offer->read_only = bdev_read_only(disk->device);
	return &no_free_ptr(disk)->export;
}

/* Linux fails what is submitted to a disk that has gone. */
static void retire(struct export *export)
{
	struct disk *disk = to_disk(export);

	host_offer(&(struct tessera_offer) { .role = TESSERA_DISK, .identity = export->identity });
	flush_work(&disk->work);
	fput(disk->file);
	kfree(disk);
}

const struct export_kind tessera_disks = {
	.role = TESSERA_DISK,
	.gone = -EREMOTEIO,
	.matches = matches,
	.adopt = adopt,
	.serve = serve,
	.is_stale = is_stale,
	.retire = retire,
};
