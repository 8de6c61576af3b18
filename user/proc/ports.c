#include "proc/ports.h"
#include "base/file.h"
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>

#define ADAPTERS "/sys/class/infiniband"

enum { MAX_HOST_PORTS = 256 };

static void list_adapter(port_list *ports, const char *adapter)
{
	char *path = xasprintf(ADAPTERS "/%s/ports", adapter);
	DIR *folder = opendir(path);

	free(path);
	if (!folder)
		return;
	for (struct dirent *entry; ports->len < MAX_HOST_PORTS && (entry = readdir(folder));) {
		unsigned long number = strtoul(entry->d_name, NULL, 10);

		if (!number || number > MAX_PORT_NUMBER)
			continue;

		struct port_state *port = vec_push(ports);
		snprintf(port->adapter, sizeof(port->adapter), "%.*s", ADAPTER_NAME_SIZE - 1,
			 adapter);
		port->number = number;
	}
	closedir(folder);
}

int ports_list(port_list *ports)
{
	may_block();
	DIR *folder = opendir(ADAPTERS);

	if (!folder)
		return -errno;
	for (struct dirent *entry; (entry = readdir(folder));) {
		if (is_adapter_name(entry->d_name))
			list_adapter(ports, entry->d_name);
	}
	closedir(folder);
	return 0;
}

/* The number that a file starts with, as in "4: ACTIVE"; or -errno. */
static int64_t read_number(const struct port_state *port, const char *folder, const char *name)
{
	char text[64];
	ssize_t length = file_read(text, sizeof(text), ADAPTERS "/%s/ports/%d/%s%s", port->adapter,
				   port->number, folder, name);

	if (length < 0)
		return length;
	/* A counter that the adapter lacks reads "N/A (no PMA)". */
	if (!isdigit((unsigned char)*text))
		return -ENODATA;

	uint64_t number = strtoull(text, NULL, 10);
	return MIN(number, UINT32_MAX);
}

int port_read_state(struct port_state *port)
{
	int64_t logical = read_number(port, "", "state");
	int64_t physical = read_number(port, "", "phys_state");

	if (logical < 0)
		return logical;
	if (!logical || logical >= LOGICAL_STATE_COUNT)
		return -ENODATA;
	port->logical = logical;
	port->physical = physical > 0 && physical < PHYSICAL_STATE_COUNT ? physical : 0;
	return 0;
}

int port_read_counters(struct port_state *port)
{
	int error = -ENOENT;

	for (size_t i = 0; i < PORT_COUNTER_COUNT; i++) {
		int64_t count =
			read_number(port, i < STANDARD_COUNTERS ? "counters/" : "hw_counters/",
				    port_counter_names[i]);

		port->has_counters |= count >= 0;
		port->counters[i] = MAX(count, 0);
		if (count < 0 && count != -ENOENT)
			error = count;
	}
	return port->has_counters ? 0 : error;
}
