// SPDX-License-Identifier: GPL-2.0
/* Character devices, and the files that applications have open on them. */
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/kthread.h>
#include <linux/major.h>
#include <linux/namei.h>
#include <linux/poll.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/xarray.h>
#include "exports.h"
#include "base.h"

/* Where a driver is told that the buffer of a read or a write is. */
#define BUFFER_ADDRESS	0x10000
#define MAX_QUEUES	4
#define USB_DEVICE_MAJOR 189

struct open_file {
	struct file *file;
	u32 number;
	/* For polling: the driver's wait queues, and the work that asks it again when one wakes. */
	bool is_watched;
	poll_table table;
	struct {
		wait_queue_head_t *head;
		wait_queue_entry_t entry;
	} queues[MAX_QUEUES];
	struct work_struct refresher;
	refcount_t users;
};

/* A request on a file. Each may sleep for as long as it likes, on a worker of its own. */
struct call {
	struct work_struct work;
	struct list_head link;
	struct tessera_request *request;
	dev_t device;
	struct open_file *open;
	struct task_struct *worker;
	bool is_interrupted;
};

static DEFINE_XARRAY(files);
static LIST_HEAD(calls);
static struct workqueue_struct *workers;
/* Empty. A driver that pins an application's pages then gets EFAULT, where it would crash. */
static struct mm_struct *no_memory;

static void publish(struct open_file *open, poll_table *table, bool is_renewed)
{
	u32 ready = (__force u32)vfs_poll(open->file, table);

	host_publish(open->number, ready, is_renewed ? ready : 0);
}

static void refresh(struct work_struct *work)
{
	publish(container_of(work, struct open_file, refresher), NULL, true);
}

static int woken(wait_queue_entry_t *entry, unsigned int mode, int flags, void *events)
{
	struct open_file *open = entry->private;

	queue_work(workers, &open->refresher);
	return 0;
}

static void join_queue(struct file *file, wait_queue_head_t *head, poll_table *table)
{
	struct open_file *open = container_of(table, struct open_file, table);

	for (unsigned int index = 0; index < MAX_QUEUES; index++) {
		if (open->queues[index].head)
			continue;
		open->queues[index].head = head;
		init_waitqueue_func_entry(&open->queues[index].entry, woken);
		open->queues[index].entry.private = open;
		add_wait_queue(head, &open->queues[index].entry);
		return;
	}
	WARN_ONCE(true, "%pD is polled on more than %d queues", file, MAX_QUEUES);
}

static long watch(struct open_file *open)
{
	if (!file_can_poll(open->file))
		return -EPERM;
	if (!xchg(&open->is_watched, true)) {
		init_poll_funcptr(&open->table, join_queue);
		publish(open, &open->table, false);
	}
	return 0;
}

static void put_open_file(struct open_file *open)
{
	if (!refcount_dec_and_test(&open->users))
		return;
	for (unsigned int index = 0; index < MAX_QUEUES && open->queues[index].head; index++)
		remove_wait_queue(open->queues[index].head, &open->queues[index].entry);
	cancel_work_sync(&open->refresher);
	__fput_sync(open->file);
	kfree(open);
}

/* Linux opens a device only through a node, so each gets one in its own empty root. */
static struct file *open_device(dev_t device, int flags)
{
	struct dentry *entry;
	struct path folder;
	char name[16];

	snprintf(name, sizeof(name), "/%x", device);
	entry = kern_path_create(AT_FDCWD, name, &folder, 0);
	if (!IS_ERR(entry)) {
		vfs_mknod(&nop_mnt_idmap, d_inode(folder.dentry), entry, S_IFCHR | 0600, device);
		done_path_create(&folder, entry);
	}
	return filp_open(name, (flags & (O_ACCMODE | O_NONBLOCK | O_EXCL)) | O_NOCTTY, 0);
}

static long open_file(dev_t device, struct tessera_request *request)
{
	struct open_file *open = kzalloc(sizeof(*open), GFP_KERNEL);
	int error;

	if (!open)
		return -ENOMEM;
	open->file = open_device(device, request->flags);
	error = PTR_ERR_OR_ZERO(open->file);
	if (error) {
		kfree(open);
		return error;
	}
	open->number = request->argument;
	INIT_WORK(&open->refresher, refresh);
	refcount_set(&open->users, 1);
	error = xa_insert_bh(&files, open->number, open, GFP_KERNEL);
	if (error)
		put_open_file(open);
	return error;
}

/* The operations that touch the application's memory. */
static long transfer(struct file *file, struct tessera_request *request)
{
	bool is_ioctl = request->operation == TESSERA_FILE_IOCTL;
	struct tessera_window window = {
		.address = is_ioctl ? request->argument : BUFFER_ADDRESS,
		.size = request->size,
		.copy = request->buffer,
		.written_from = request->size,
	};
	loff_t *position = file->f_mode & FMODE_STREAM ? NULL : &file->f_pos;
	long result;

	current->thread.window = &window;
	if (!is_ioctl)
		file->f_flags = (file->f_flags & ~O_NONBLOCK) | (request->flags & O_NONBLOCK);
	if (is_ioctl)
		result = vfs_ioctl(file, request->flags, request->argument);
	else if (request->operation == TESSERA_FILE_READ)
		result = vfs_read(file, (char __user *)BUFFER_ADDRESS, request->size, position);
	else
		result = vfs_write(file, (char __user *)BUFFER_ADDRESS, request->size, position);
	current->thread.window = NULL;
	request->written_from = min(window.written_from, window.written_to);
	request->written_to = window.written_to;
	return result;
}

/* What a call has done to other files must show once it has returned. */
static void finish_refreshing(void)
{
	struct open_file *other;
	unsigned long number;

	xa_for_each(&files, number, other) {
		if (!work_busy(&other->refresher))
			continue;
		refcount_inc(&other->users);
		flush_work(&other->refresher);
		put_open_file(other);
	}
}

static long perform(struct call *call)
{
	struct open_file *open = call->open;
	long result;

	switch (call->request->operation) {
	case TESSERA_FILE_OPEN:
		return open_file(call->device, call->request);
	case TESSERA_FILE_WATCH:
		return watch(open);
	case TESSERA_FILE_CLOSE:
		/* The table's reference. */
		if (xa_erase_bh(&files, open->number))
			refcount_dec(&open->users);
		return 0;
	default:
		result = transfer(open->file, call->request);
		/* Taking the last data wakes nobody. */
		if (open->is_watched)
			publish(open, NULL, false);
		finish_refreshing();
		return result;
	}
}

static void interrupt(struct call *call)
{
	call->is_interrupted = true;
	if (call->worker) {
		set_tsk_thread_flag(call->worker, TIF_SIGPENDING);
		wake_up_state(call->worker, TASK_INTERRUPTIBLE);
	}
}

static void run(struct work_struct *work)
{
	struct call *call = container_of(work, struct call, work);
	long result;

	kthread_use_mm(no_memory);
	call->worker = current;
	if (call->is_interrupted)
		interrupt(call);
	result = perform(call);
	list_del(&call->link);
	clear_thread_flag(TIF_SIGPENDING);
	if (call->open)
		put_open_file(call->open);
	kthread_unuse_mm(no_memory);

	/* The shim decides whether to restart it. */
	if (result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK)
		result = -EINTR;
	host_complete(call->request, result);
	kfree(call);
}

static void start(struct tessera_request *request, dev_t device, struct open_file *open)
{
	struct call *call = kmalloc(sizeof(*call), GFP_ATOMIC);

	if (!call) {
		host_complete(request, -ENOMEM);
		return;
	}
	*call = (struct call) { .request = request, .device = device, .open = open };
	if (open)
		refcount_inc(&open->users);
	list_add(&call->link, &calls);
	INIT_WORK(&call->work, run);
	queue_work(workers, &call->work);
}

void tessera_serve_file(struct tessera_request *request)
{
	struct open_file *open = xa_load(&files, request->target);
	struct call *call;

	if (request->operation == TESSERA_FILE_INTERRUPT) {
		list_for_each_entry(call, &calls, link)
			if ((unsigned long)call->request == request->argument)
				interrupt(call);
		host_complete(request, 0);
	} else if (open) {
		start(request, 0, open);
	} else {
		host_complete(request, -EBADF);
	}
}

static void serve(struct export *export, struct tessera_request *request)
{
	start(request, export->dev->devt, NULL);
}

/* Not those of Linux's own core, nor raw USB devices, whose ioctls are all nested pointers. */
static bool matches(struct device *dev)
{
	unsigned int major = MAJOR(dev->devt);

	return major && major != MEM_MAJOR && major != TTYAUX_MAJOR && major != USB_DEVICE_MAJOR &&
	       dev->class != &block_class && strcmp(dev_name(dev), "cpu_dma_latency");
}

static struct export *adopt(struct device *dev, struct tessera_offer *offer)
{
	const char *buffer __free(kfree) = NULL;
	umode_t mode = 0;
	kuid_t user;
	kgid_t group;
	const char *name = device_get_devnode(dev, &mode, &user, &group, &buffer);

	if (!name)
		return NULL;
	tessera_pattern(offer, name);
	offer->major = MAJOR(dev->devt);
	offer->minor = MINOR(dev->devt);
	offer->minors = 1;
	offer->mode = mode ?: 0600;
	return kmalloc(sizeof(struct export), GFP_KERNEL);
}

/* Open files stay open, and their driver says what they then do. */
static void retire(struct export *export)
{
	kfree(export);
}

static int __init make_workers(void)
{
	workers = alloc_workqueue("files", WQ_UNBOUND, WQ_MAX_ACTIVE);
	no_memory = mm_alloc();
	BUG_ON(!workers || !no_memory);
	return 0;
}
device_initcall(make_workers);

const struct export_kind tessera_characters = {
	.role = TESSERA_CHARACTER,
	.gone = -ENODEV,
	.matches = matches,
	.adopt = adopt,
	.serve = serve,
	.retire = retire,
};
