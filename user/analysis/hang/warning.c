#include "analysis/hang/warning.h"
#include <string.h>

/* What follows the prefix; NULL if the text does not start with it. */
static const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/*
 * The words before the event's name differ between releases. The names are those of libibverbs:
 *
 *   Got async event : port error
 *   Got non-fatal async event: port error(10)
 *   async fatal event: local catastrophic error
 */
static enum warning_kind event_kind(const char *text)
{
	const char *name = strstr(text, ": ");

	if (!name || !memmem(text, name - text, "async", strlen("async")))
		return WARNING_OTHER;
	name += strlen(": ");
	if (after(name, "port error") || after(name, "local catastrophic error"))
		return WARNING_PORT_DOWN;
	return after(name, "port active") ? WARNING_PORT_UP : WARNING_OTHER;
}

/* "mlx5_3:1 Got async event : port error" */
static struct warning parse_event(const char *text)
{
	struct warning warning = { 0 };
	size_t length = strcspn(text, ":");
	char *rest;

	if (!text[length] || length >= sizeof(warning.adapter))
		return warning;
	memcpy(warning.adapter, text, length);

	unsigned long port = strtoul(text + length + 1, &rest, 10);
	if (!is_adapter_name(warning.adapter) || !port || port > MAX_PORT_NUMBER || *rest != ' ')
		return (struct warning){ 0 };
	warning.port = (int)port;
	warning.kind = event_kind(rest);
	return warning;
}

struct warning warning_parse(const char *text)
{
	const char *rest = text ? after(text, "NET/IB") : NULL;

	if (!rest)
		return (struct warning){ 0 };
	rest += strspn(rest, " :");
	if (after(rest, "Got completion ") || after(rest, "Got CQE with error"))
		return (struct warning){ .kind = WARNING_FAILED_REQUEST };
	return parse_event(rest);
}
