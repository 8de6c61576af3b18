#include "views/hardware.h"
#include "base/text.h"
#include <errno.h>
#include <string.h>

static void append(struct phrase *list, struct phrase item)
{
	*list = phrase("%s%s%s", list->text, *list->text ? ", " : "", item.text);
}

static const char *reason(int error)
{
	switch (error) {
	case ENOENT:
	case ENODATA:
	case EPROTONOSUPPORT:
		return "the host does not show it";
	case ETIMEDOUT:
		return "no answer in time";
	case ENOTUNIQ:
		return "the adapter has several ports";
	default:
		return strerror(error);
	}
}

static void add_unread(struct phrase *unread, const char *what, int error)
{
	if (error)
		append(unread, phrase("%s (%s)", what, reason(error)));
}

static void describe_gpu(const struct gpu_state *gpu, phrase_list *lines, struct phrase *unread)
{
	*vec_push(lines) = phrase("GPU at %s%s%s", gpu->pci, *gpu->uuid ? ", " : "", gpu->uuid);
	if (gpu->width == WIDTH_NO_ANSWER)
		*vec_push(lines) = phrase("the GPU does not answer on PCIe");
	else if (gpu->width < gpu->max_width)
		*vec_push(lines) =
			phrase("its PCIe link has %d of %d lanes", gpu->width, gpu->max_width);
	vec_for_each (xid, &gpu->xids)
		*vec_push(lines) = phrase("Xid %d, %s before the snapshot: %s", xid->code,
					  text_duration(xid->age_ns).text, xid->text);
	add_unread(unread, "UUID", gpu->uuid_error);
	add_unread(unread, "PCIe width", gpu->width_error);
	if (gpu->xids_error == EPERM)
		append(unread, phrase("Xids (the kernel's log needs CAP_SYSLOG)"));
	else
		add_unread(unread, "Xids", gpu->xids_error);
}

static struct phrase counts_phrase(const uint32_t *counts, const char *const *names, size_t count)
{
	struct phrase list = { "" };

	for (size_t i = 0; i < count; i++) {
		if (counts[i])
			append(&list, phrase("%s %u", names[i], counts[i]));
	}
	return *list.text ? list : phrase("none");
}

static void describe_port(const struct port_state *port, phrase_list *lines, struct phrase *unread)
{
	struct phrase line = phrase("port %s", port_phrase(port).text);

	if (port->logical)
		line = phrase("%s is %s", line.text, logical_state_names[port->logical]);
	if (port->physical)
		line = phrase("%s (%s)", line.text, physical_state_names[port->physical]);
	if (port->has_queue_pairs)
		line = phrase("%s; queue pairs: %s", line.text,
			      counts_phrase(port->queue_pairs, queue_pair_state_names,
					    QUEUE_PAIR_STATE_COUNT)
				      .text);
	*vec_push(lines) = line;
	if (port->has_counters)
		*vec_push(lines) = phrase(
			"its errors, of all jobs so far: %s",
			counts_phrase(port->counters, port_counter_names, PORT_COUNTER_COUNT).text);
	add_unread(unread, "the port's state", port->state_error);
	add_unread(unread, "its counters", port->counters_error);
	add_unread(unread, "its queue pairs", port->queue_pairs_error);
}

void describe_hardware(const struct rank_id *who, phrase_list *lines)
{
	struct phrase unread = { "" };

	if (who->hardware)
		describe_gpu(who->hardware, lines, &unread);
	if (who->port)
		describe_port(who->port, lines, &unread);
	if (*unread.text)
		*vec_push(lines) = phrase("not read: %s", unread.text);
}
