/* A stand-in libibverbs: its adapters, their ports and events, and memory registration. */
#include "net/verbs.h"
#include "common/fail.h"
#include "common/node.h"
#include "common/options.h"
#include <string.h>

#undef ibv_query_port
#undef ibv_reg_mr

enum { EVENT_POLL_MS = 200 };

static struct ibv_device devices[MAX_GPUS];

int ibv_fork_init(void)
{
	return 0;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	static struct ibv_device *list[MAX_GPUS + 1];

	for (int nic = 0; nic < options.nics; nic++) {
		list[nic] = &devices[nic];
		snprintf(devices[nic].name, sizeof(devices[nic].name), ADAPTER_NAME, nic);
		snprintf(devices[nic].dev_name, sizeof(devices[nic].dev_name), "uverbs%d", nic);
	}
	*count = options.nics;
	return list;
}

void ibv_free_device_list(UNUSED struct ibv_device **list)
{
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct adapter *adapter = xcalloc(1, sizeof(*adapter));

	adapter->port = port_at(node_index, device - devices);
	adapter->context = (struct ibv_context){
		.device = device, .ops = queue_operations, .cmd_fd = -1, .async_fd = -1
	};
	return &adapter->context;
}

int ibv_close_device(struct ibv_context *context)
{
	free(context);
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
	attributes->phys_port_cnt = 1;
	attributes->max_qp = MAX_QUEUES;
	attributes->node_guid = attributes->sys_image_guid = port_lid(adapter_of(context)->port);
	return 0;
}

int ibv_query_port(struct ibv_context *context, UNUSED uint8_t port,
		   struct _compat_ibv_port_attr *out)
{
	enum { WIDTH_4X = 2, SPEED_HDR = 64 };
	struct ibv_port_attr *attributes = (struct ibv_port_attr *)out;
	const struct port *own = adapter_of(context)->port;

	attributes->state = port_is_down(own) ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	attributes->max_mtu = attributes->active_mtu = IBV_MTU_4096;
	attributes->gid_tbl_len = attributes->pkey_tbl_len = 1;
	attributes->lid = options.roce ? 0 : port_lid(own);
	attributes->active_width = WIDTH_4X;
	attributes->active_speed = SPEED_HDR;
	attributes->link_layer = options.roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
	return 0;
}

int ibv_query_gid(struct ibv_context *context, UNUSED uint8_t port, UNUSED int index,
		  union ibv_gid *gid)
{
	struct gid own = port_gid(adapter_of(context)->port);

	memcpy(gid->raw, own.bytes, sizeof(gid->raw));
	return 0;
}

int ibv_query_pkey(UNUSED struct ibv_context *context, UNUSED uint8_t port, UNUSED int index,
		   __be16 *key)
{
	*key = 0xffff;
	return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct adapter *adapter = adapter_of(context);

	while (port_is_down(adapter->port) == adapter->reported_down)
		sleep_ns(EVENT_POLL_MS * NS_PER_MS);
	adapter->reported_down = !adapter->reported_down;
	event->event_type = adapter->reported_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE;
	event->element.port_num = 1;
	return 0;
}

void ibv_ack_async_event(UNUSED struct ibv_async_event *event)
{
}

const char *ibv_event_type_str(enum ibv_event_type type)
{
	return type == IBV_EVENT_PORT_ERR ? "port error" : "port active";
}

/* Memory. Keys are not checked. */

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = xcalloc(1, sizeof(*pd));
	pd->context = context;
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	free(pd);
	return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, UNUSED int access)
{
	struct ibv_mr *mr = xcalloc(1, sizeof(*mr));
	*mr = (struct ibv_mr){ pd->context, pd, address, length, .lkey = 1, .rkey = 1 };
	return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	free(mr);
	return 0;
}

/* 2.32 looks these up, for transports that the rig does not run. */
#define NOT_MODELLED(name)                     \
	void no_##name(void) __asm__(#name);   \
	void no_##name(void)                   \
	{                                      \
		die(#name " is not modelled"); \
	}
NOT_MODELLED(ibv_create_ah)
NOT_MODELLED(ibv_destroy_ah)
NOT_MODELLED(ibv_create_srq)
NOT_MODELLED(ibv_destroy_srq)
