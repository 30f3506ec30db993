/* SPDX-License-Identifier: GPL-2.0 */
/* The whole boundary between Linux and the base. base/src/boundary.rs is the other side. */
#ifndef _ASM_TESSERA_HOST_H
#define _ASM_TESSERA_HOST_H

/* The base's functions, in the order of its table. Each runs on the base's own stack. */
#define TESSERA_HOST_CALLS						\
	now, wait, log, abort, read_config, write_config, connect,	\
	connect_message, property, release, regain, take, complete, offer, publish, \
	twin_prepare, twin_run, twin_hold, twin_abandon, twin_needs_reset, \
	connect_line, child_property, load_usb_firmware

#ifndef __ASSEMBLY__
#include <linux/types.h>

#define TESSERA_MAX_UNITS	32
#define TESSERA_CHUNK_SHIFT	21
#define TESSERA_MAX_CHUNKS	128
/* The bit of the interrupt word that says that requests are waiting. */
#define TESSERA_REQUEST_BIT	63

/* One of the container's devices, as devmgr describes it. Its index is its unit. */
struct tessera_claim {
	/* Empty for a PCI function. */
	char compatible[48];
	u16 vendor, product;
	u32 class, location, clock_hz;
	struct tessera_region {
		u64 address, physical, size;
	} regions[6];
	struct {
		u64 address, bus_address, size;
	} memory;
};

struct tessera_boot {
	const void *calls;
	/* There is at least one, and all have the same memory. */
	const struct tessera_claim *claims;
	u64 units;
	const char *parameters;
	u64 parameters_size;
	/* The wall clock's nanoseconds when host_now() was 0. They change when it is set. */
	const u64 *epoch;
	/* Callers may know of exports that are yet to be found again. */
	u64 is_restart;
	u8 seed[32];
};

enum tessera_operation {
	/* Ends when the drivers have finished probing. */
	TESSERA_SETTLE,
	/* Gives free chunks back. */
	TESSERA_SHRINK,

	/* The target is a disk. The buffer holds `size` struct tessera_piece. */
	TESSERA_DISK_READ,
	TESSERA_DISK_WRITE,
	TESSERA_DISK_FLUSH,

	/* The target is a link. The buffer is a struct tessera_link_state, or a batch of frames. */
	TESSERA_LINK_STATE,
	TESSERA_LINK_TRANSMIT,
	TESSERA_LINK_RECEIVE,

	/* The target is a character device. `argument` is the new file's number, and `flags` open()'s. */
	TESSERA_FILE_OPEN,
	/* The target is a file, and `flags` may have O_NONBLOCK. */
	TESSERA_FILE_CLOSE,
	TESSERA_FILE_READ,
	TESSERA_FILE_WRITE,
	/* The buffer stands for the application's memory at `argument`. `flags` is the command. */
	TESSERA_FILE_IOCTL,
	/* Starts calls of host_publish(). */
	TESSERA_FILE_WATCH,
	/* Interrupts the request at `argument`, as a signal would, if it has not ended. */
	TESSERA_FILE_INTERRUPT,

	/* Resets the controllers for which the NVMe twin needs it. twin/twin.h has its host calls. */
	TESSERA_TWIN,
};

/* It is Linux's from host_take() until host_complete(). */
struct tessera_request {
	struct tessera_request *next;
	u32 operation, target;
	u64 argument, flags;
	void *buffer;
	u64 size;
	/* The part of the buffer that an ioctl has written. */
	u64 written_from, written_to;
};

/* Data for a disk, which lies in the bounce buffer. */
struct tessera_piece {
	u64 offset;
	void *data;
	u64 size;
};

struct tessera_link_state {
	u8 address[6];
	u16 mtu;
	u32 carrier;
};

/* Each frame of a batch follows one of these, which start at multiples of 8. */
struct tessera_frame {
	u16 size, flags, reserved;
	u8 data[];
};

#define TESSERA_FRAME_CHECKED 1

enum tessera_role { TESSERA_DISK, TESSERA_LINK, TESSERA_CHARACTER };

/* Something for devmgr to name. */
struct tessera_offer {
	/* `#` stands for a number, and `?` for a letter. */
	char pattern[24];
	u32 major, minor, minors, mode;
	/* The target of its requests. It is the same after a restart. */
	u32 identity;
	u32 role;
	/* A disk's. With no sector size, the offer says that it has gone. */
	u64 bytes;
	u32 sector, read_only;
	/* RAM that the base may use for pieces. It is the same for every disk. */
	void *bounce;
	u64 bounce_size;
};

/* Those that return a long give a negative errno if they fail. */

u64 host_now(void);
/* Returns the bits of `mask` that interrupts have set, waiting for one until `deadline`. */
u64 host_wait(u64 mask, u64 deadline);
void host_log(const char *line, size_t size);
void __noreturn host_abort(void);

long host_read_config(u32 unit, u32 offset);
long host_write_config(u32 unit, u32 offset, u32 size, u32 value);
/* Returns the first bit, plus 256 times the number of MSI-X vectors, which is 0 for the line. */
long host_connect(u32 unit, u32 vectors);
long host_connect_message(u32 unit);
/* Writes a name, a NUL byte and a value, and returns their size. */
long host_property(u32 unit, u32 nth, char *into, size_t size);
/* As host_connect(), for one of a node's further lines. */
long host_connect_line(u32 unit, u32 nth);
/* As host_property(), for its descendants. The name "/" enters the node in its value, and ".." leaves it. */
long host_child_property(u32 unit, u32 nth, char *into, size_t size);
long host_load_usb_firmware(void);
long host_release(u32 chunk);
long host_regain(u32 chunk);

/* The requests that are waiting, the newest first. */
struct tessera_request *host_take(void);
void host_complete(struct tessera_request *request, long result);
void host_offer(const struct tessera_offer *offer);
/* What a file is ready for, and which of those events have just happened again. */
void host_publish(u32 file, u32 ready, u32 renewed);

#endif
#endif
