#include "proc/kernel_log.h"
#include "base/text.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
	MAX_LOGGED = 256,
	RECORD_BYTES = 8192,	 /* a read with less room than the next record needs would fail */
	FIRST_USER_PRIORITY = 8, /* the kernel gives what a process writes at least this */
};

#define RECENT_NS (NS_PER_SEC * 24 * 60 * 60)
#define XID_PREFIX ";NVRM: Xid (PCI:"

/* Reads a number and the character that must follow it. Any failure leaves *text NULL. */
static uint64_t take_number(const char **text, int base, uint64_t most, const char *followers)
{
	char *end = NULL;
	uint64_t number = *text ? strtoull(*text, &end, base) : 0;

	*text = end != *text && number <= most && *end && strchr(followers, *end) ? end + 1 : NULL;
	return number;
}

/* "4,812,5120345,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=...": priority, number, microseconds. */
static bool parse_xid(const char *line, uint64_t now, struct logged_xid *logged)
{
	const char *message = strchr(line, ';');

	if (!message || strncmp(message, XID_PREFIX, strlen(XID_PREFIX)) != 0)
		return false;
	take_number(&line, 10, FIRST_USER_PRIORITY - 1, ",");
	take_number(&line, 10, UINT64_MAX, ",");
	uint64_t time_ns = take_number(&line, 10, UINT64_MAX / NS_PER_US, ",") * NS_PER_US;

	message += strlen(XID_PREFIX);
	uint32_t domain = take_number(&message, 16, UINT32_MAX, ":");
	uint8_t bus = take_number(&message, 16, UINT8_MAX, ":");
	uint8_t device = take_number(&message, 16, UINT8_MAX, ") ."); /* MIG adds an instance */
	message = message ? strstr(message - 1, "): ") : NULL;
	message = message ? message + strlen("): ") : NULL;
	logged->xid.code = (int)take_number(&message, 10, INT_MAX, ",");
	if (!line || !message)
		return false;
	snprintf(logged->slot, sizeof(logged->slot), "%04x:%02x:%02x.", domain, bus, device);
	/* The log's clock is not steered as ours is, so it can be a little ahead. */
	logged->xid.age_ns = now - MIN(time_ns, now);
	text_clean_into(logged->xid.text, sizeof(logged->xid.text), message + strspn(message, " "));
	return true;
}

void kernel_log_add(logged_xid_list *xids, const char *line, uint64_t now)
{
	struct logged_xid logged, *replaced = xids->len == MAX_LOGGED ? xids->items : NULL;

	if (!parse_xid(line, now, &logged) || logged.xid.age_ns > RECENT_NS)
		return;
	vec_for_each (each, xids) {
		if (each->xid.code == logged.xid.code && !strcmp(each->slot, logged.slot))
			replaced = each;
	}
	if (replaced)
		memmove(replaced, replaced + 1,
			(xids->items + --xids->len - replaced) * sizeof(*replaced));
	*vec_push(xids) = logged;
}

int kernel_log_read(logged_xid_list *xids)
{
	char text[RECORD_BYTES + 1];
	uint64_t now = now_ns();
	ssize_t size;

	may_block();
	int fd = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	/* EPIPE says that records were overwritten meanwhile. The next read goes on after them. */
	while ((size = read(fd, text, RECORD_BYTES)) > 0 || (size < 0 && errno == EPIPE)) {
		text[MAX(size, 0)] = '\0';
		for (char *rest = text; rest;)
			kernel_log_add(xids, strsep(&rest, "\n"), now);
	}

	int error = size < 0 && errno != EAGAIN ? -errno : 0;
	close(fd);
	return error;
}

void gpu_take_xids(struct gpu_state *gpu, const logged_xid_list *xids)
{
	vec_for_each (logged, xids) {
		if (strncmp(gpu->pci, logged->slot, strlen(logged->slot)) != 0)
			continue;
		if (gpu->xids.len == MAX_XIDS)
			memmove(gpu->xids.items, gpu->xids.items + 1,
				--gpu->xids.len * sizeof(*gpu->xids.items));
		*vec_push(&gpu->xids) = logged->xid;
	}
}
