// SPDX-License-Identifier: GPL-2.0
/*
 * What tells an export from the others, whatever the order in which Linux finds them. After a
 * restart, fs must not write to one disk what was meant for another.
 *
 * Linux's names hold counters: host3, 3:0:0:1, usb2, 2-1.4, event5. An identity is the hash of the
 * names on the way to the device, less those.
 */
#include <linux/blkdev.h>
#include <linux/ctype.h>
#include <linux/hash.h>
#include <linux/jhash.h>
#include <linux/mmc/card.h>
#include <linux/usb.h>
#include "exports.h"

#define DIGITS "0123456789"

static bool is_in(struct device *dev, const char *subsystem)
{
	return !strcmp(dev_bus_name(dev), subsystem);
}

static u32 mix(u32 hash, const char *text, size_t size)
{
	return jhash(text, size, hash);
}

static u32 hash_name(struct device *dev)
{
	const char *name = dev_name(dev), *rest = name + strcspn(name, DIGITS);
	u32 hash = mix(0, dev_bus_name(dev), strlen(dev_bus_name(dev)));

	if (is_in(dev, "pci") || is_in(dev, "platform"))
		return mix(hash, name, strlen(name));
	/* The first number is a counter. What follows is a port, a unit or a namespace. */
	if (is_in(dev, "usb") || is_in(dev, "scsi") || is_in(dev, "block")) {
		rest += strspn(rest, DIGITS);
		return mix(hash, rest, strlen(rest));
	}
	return mix(hash, name, rest - name);
}

/* So that another stick or card in the same place is another export. */
static u32 hash_medium(struct device *dev)
{
	const char *type = dev->type && dev->type->name ? dev->type->name : "";

	if (!strcmp(type, "usb_device") && dev->parent && is_in(dev->parent, "usb")) {
		struct usb_device *usb = to_usb_device(dev);

		return mix(le16_to_cpu(usb->descriptor.idProduct), usb->serial,
			   strlen(usb->serial ?: ""));
	}
	if (dev->type == &disk_type)
		return hash_64(get_capacity(dev_to_disk(dev)), 32);
	if (is_in(dev, "mmc"))
		return jhash2(container_of(dev, struct mmc_card, dev)->raw_cid, 4, 0);
	return 0;
}

/* Siblings that are alike, such as a SATA controller's ports, are made in a fixed order. */
static u32 count_elder_twins(struct device *dev, u32 name)
{
	struct kobject *object;
	u32 count = 0;

	list_for_each_entry(object, &dev->kobj.kset->list, entry) {
		struct device *other = kobj_to_dev(object);

		if (other == dev)
			break;
		count += other->parent == dev->parent && hash_name(other) == name;
	}
	return count;
}

u32 tessera_identity(struct device *dev)
{
	u32 hash = 0;

	for (; dev; dev = dev->parent) {
		u32 name = hash_name(dev);

		hash = jhash_3words(name, count_elder_twins(dev, name), hash_medium(dev), hash);
	}
	return hash;
}

unsigned int tessera_pattern(struct tessera_offer *offer, const char *name)
{
	const char *base = kbasename(name), *number = base + strcspn(base, DIGITS), *rest;

	/* The digit in i2c-0 is part of the word. */
	if (strchr(number, '-') && isdigit(strchr(number, '-')[1]))
		number = strchr(number, '-') + 1;
	rest = number + strspn(number, DIGITS);
	snprintf(offer->pattern, sizeof(offer->pattern), "%.*s%s%s", (int)(number - name), name,
		 *number ? "#" : "", rest);
	return simple_strtoul(rest + strcspn(rest, DIGITS), NULL, 10);
}
