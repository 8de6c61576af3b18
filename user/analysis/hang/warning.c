#include "analysis/hang/warning.h"
#include <stdint.h>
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

/*
 * socketStartConnect: connect to 10.0.0.3<41234> returned Connection refused, exceeded ...
 * socketStartConnect: Connect to 10.0.0.3<41234> failed : Network is unreachable
 */
bool warning_parse_connect(const char *text, char ip[IP_TEXT_SIZE], int *port)
{
	static const char words[] = "connect to ";
	const char *address = text ? strcasestr(text, words) : NULL;

	if (!address)
		return false;
	address += strlen(words);

	/* An address of IPv6 may have its interface after a percent sign. */
	size_t length = strcspn(address, "%< ");
	const char *number = address + strcspn(address, "< ");
	if (length >= IP_TEXT_SIZE || *number != '<')
		return false;
	memcpy(ip, address, length);
	ip[length] = '\0';
	*port = (int)(strtoul(number + 1, NULL, 10) & UINT16_MAX);
	return *port;
}

bool warning_is_trouble(const char *text)
{
	return text && !strstr(text, "requires GDRCopy") && !strcasestr(text, "deprecated");
}
