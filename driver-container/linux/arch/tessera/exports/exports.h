/* SPDX-License-Identifier: GPL-2.0 */
/* What Linux's drivers have made, offered to the rest of Tessera. */
#ifndef _TESSERA_EXPORTS_H
#define _TESSERA_EXPORTS_H

#include <linux/device.h>
#include <asm/machine.h>

/* The start of a disk's, a link's or a character device's own structure. */
struct export {
	struct list_head link;
	struct device *dev;
	const struct export_kind *kind;
	u32 identity;
};

struct export_kind {
	enum tessera_role role;
	/* What a request gets when its target has gone. */
	int gone;
	bool (*matches)(struct device *dev);
	/* Fills in the rest of `offer`. NULL if the device cannot be used yet. */
	struct export *(*adopt)(struct device *dev, struct tessera_offer *offer);
	/* Called with softirqs off, so it must not sleep. */
	void (*serve)(struct export *export, struct tessera_request *request);
	/* Optional: whether it is no longer what was offered, although its device is there. */
	bool (*is_stale)(struct export *export);
	/* It gets no more requests. Ends those that it has, and frees it. */
	void (*retire)(struct export *export);
};

extern const struct export_kind tessera_disks, tessera_links, tessera_characters;

/* Requests in the order of their arrival. */
struct request_list {
	struct tessera_request *first, *last;
};

static inline void push_request(struct request_list *queue, struct tessera_request *request)
{
	request->next = NULL;
	*(queue->first ? &queue->last->next : &queue->first) = request;
	queue->last = request;
}

static inline struct tessera_request *pop_request(struct request_list *queue)
{
	struct tessera_request *request = queue->first;

	if (request)
		queue->first = request->next;
	return request;
}

/* identity.c */
u32 tessera_identity(struct device *dev);
/* Writes `name` with `#` for its first number. Returns the number after that, or 0. */
unsigned int tessera_pattern(struct tessera_offer *offer, const char *name);

/* scan.c */
struct export *tessera_find_export(const struct export_kind *kind, u32 identity);
void tessera_scan(void);
void tessera_withdraw(struct device *dev);
/* Whether a native driver serves this device's data, so that it is not exported from here. */
bool tessera_is_twinned(struct device *dev);

/* requests.c */
void tessera_retry_parked(void);

/* characters.c */
void tessera_serve_file(struct tessera_request *request);

/* ../twin/controller.c */
void tessera_serve_twin(struct tessera_request *request);

#endif
