// SPDX-License-Identifier: GPL-2.0
/* Ethernet devices. Frames pass under Linux's own protocols, which are not built. */
#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <linux/if_vlan.h>
#include <linux/rtnetlink.h>
#include <net/sch_generic.h>
#include "exports.h"

/* Frames that wait for net, beyond which new ones are dropped. */
#define BACKLOG 512

struct link {
	struct export export;
	struct net_device *device;
	struct sk_buff_head received;
	struct tessera_request *receiver;
	bool has_changed;
	/* Runs after the driver's poll, so that a batch holds all that it found. */
	struct tasklet_struct deliverer;
};

static struct link *to_link(struct export *export)
{
	return container_of(export, struct link, export);
}

static size_t stride(size_t size)
{
	return ALIGN(sizeof(struct tessera_frame) + size, 8);
}

static size_t fill_batch(struct link *link, void *batch, size_t room)
{
	struct sk_buff *skb;
	size_t used = 0;

	while ((skb = skb_peek(&link->received))) {
		struct tessera_frame *frame = batch + used;
		bool fits = stride(skb->len) <= room - used;

		if (!fits && used)
			break;
		if (fits) {
			memset(batch + used + stride(skb->len) - 8, 0, 8);
			*frame = (struct tessera_frame) {
				.size = skb->len,
				.flags = skb->ip_summed == CHECKSUM_UNNECESSARY ? TESSERA_FRAME_CHECKED : 0,
			};
			skb_copy_bits(skb, 0, frame->data, skb->len);
			used += stride(skb->len);
		}
		consume_skb(__skb_dequeue(&link->received));
	}
	return used;
}

static void deliver(struct tasklet_struct *tasklet)
{
	struct link *link = from_tasklet(link, tasklet, deliverer);
	struct tessera_request *request = link->receiver;

	if (!request || (!link->has_changed && skb_queue_empty(&link->received)))
		return;
	link->receiver = NULL;
	host_complete(request, xchg(&link->has_changed, false) ?
			       0 : fill_batch(link, request->buffer, request->size));
}

static rx_handler_result_t receive(struct sk_buff **frame)
{
	struct sk_buff *skb = *frame;
	struct link *link = rcu_dereference(skb->dev->rx_handler_data);

	/* Linux has taken a VLAN's tag off, and net knows no VLANs. */
	if (skb_vlan_tag_present(skb) || skb_queue_len(&link->received) >= BACKLOG) {
		kfree_skb(skb);
		return RX_HANDLER_CONSUMED;
	}
	skb_push(skb, skb->data - skb_mac_header(skb));
	__skb_queue_tail(&link->received, skb);
	tasklet_schedule(&link->deliverer);
	return RX_HANDLER_CONSUMED;
}

static long transmit(struct link *link, const void *batch, size_t size)
{
	struct net_device *device = link->device;
	long queued = 0;

	for (size_t at = 0; at + sizeof(struct tessera_frame) <= size; queued++) {
		const struct tessera_frame *frame = batch + at;
		struct sk_buff *skb;

		if (frame->size > size - at - sizeof(*frame) || frame->size < ETH_HLEN ||
		    frame->size > device->mtu + ETH_HLEN)
			return queued ?: -EINVAL;
		skb = alloc_skb(LL_RESERVED_SPACE(device) + frame->size + device->needed_tailroom,
				GFP_ATOMIC | __GFP_NOWARN);
		if (!skb)
			break;
		skb_reserve(skb, LL_RESERVED_SPACE(device));
		skb_put_data(skb, frame->data, frame->size);
		skb_reset_mac_header(skb);
		skb_set_network_header(skb, ETH_HLEN);
		skb->protocol = eth_hdr(skb)->h_proto;
		skb->dev = device;
		if (dev_queue_xmit(skb) != NET_XMIT_SUCCESS)
			break;
		at += stride(frame->size);
	}
	return queued;
}

static void serve(struct export *export, struct tessera_request *request)
{
	struct link *link = to_link(export);
	struct tessera_link_state *state = request->buffer;

	switch (request->operation) {
	case TESSERA_LINK_STATE:
		ether_addr_copy(state->address, link->device->dev_addr);
		state->mtu = link->device->mtu;
		/* Until it is "operational", Linux has no queue for it, and drops what is sent. */
		state->carrier = netif_running(link->device) && netif_carrier_ok(link->device) &&
				 !qdisc_tx_is_noop(link->device);
		host_complete(request, 0);
		break;
	case TESSERA_LINK_TRANSMIT:
		host_complete(request, transmit(link, request->buffer, request->size));
		break;
	default:
		if (link->receiver) {
			host_complete(request, -EBUSY);
			break;
		}
		link->receiver = request;
		deliver(&link->deliverer);
	}
}

static bool matches(struct device *dev)
{
	return dev->class && !strcmp(dev->class->name, "net") && to_net_dev(dev)->type == ARPHRD_ETHER;
}

static struct export *adopt(struct device *dev, struct tessera_offer *offer)
{
	struct link *link __free(kfree) = kzalloc(sizeof(*link), GFP_KERNEL);
	struct net_device *device = to_net_dev(dev);
	int error = -ENODEV;

	if (!link)
		return NULL;
	link->device = device;
	/* net may have missed a change while the container or the device was away. */
	link->has_changed = true;
	__skb_queue_head_init(&link->received);
	tasklet_setup(&link->deliverer, deliver);

	rtnl_lock();
	if (device->reg_state == NETREG_REGISTERED) {
		/* net takes frames as they were on the wire. */
		device->wanted_features &= ~(NETIF_F_GRO | NETIF_F_GRO_HW | NETIF_F_LRO);
		netdev_update_features(device);
		error = dev_open(device, NULL) ?: netdev_rx_handler_register(device, receive, link);
	}
	if (!error)
		dev_set_allmulti(device, 1);
	rtnl_unlock();
	if (error) {
		netdev_err(device, "cannot be brought up: %pe\n", ERR_PTR(error));
		return NULL;
	}
	netdev_info(device, "exported\n");
	strscpy(offer->pattern, "eth#");
	return &no_free_ptr(link)->export;
}

/* Only from watch(), which has the lock: that event comes before any uevent of the removal. */
static void retire(struct export *export)
{
	struct link *link = to_link(export);

	netdev_rx_handler_unregister(link->device);
	tasklet_kill(&link->deliverer);
	__skb_queue_purge(&link->received);
	if (link->receiver)
		host_complete(link->receiver, -ENODEV);
	kfree(link);
}

static int watch(struct notifier_block *self, unsigned long event, void *details)
{
	struct net_device *device = netdev_notifier_info_to_dev(details);
	struct link *link = rtnl_dereference(device->rx_handler_data);

	if (rcu_access_pointer(device->rx_handler) != receive)
		return NOTIFY_DONE;
	switch (event) {
	case NETDEV_UNREGISTER:
		tessera_withdraw(&device->dev);
		break;
	case NETDEV_CHANGE:
	case NETDEV_CHANGEADDR:
	case NETDEV_CHANGEMTU:
	case NETDEV_DOWN:
	case NETDEV_UP:
		link->has_changed = true;
		tasklet_schedule(&link->deliverer);
	}
	return NOTIFY_DONE;
}

static int __init start_watching(void)
{
	static struct notifier_block notifier = { .notifier_call = watch };

	return register_netdevice_notifier(&notifier);
}
device_initcall(start_watching);

const struct export_kind tessera_links = {
	.role = TESSERA_LINK,
	.gone = -ENODEV,
	.matches = matches,
	.adopt = adopt,
	.serve = serve,
	.retire = retire,
};
