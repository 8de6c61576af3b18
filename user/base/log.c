#include "base/log.h"
#include "base/text.h"
#include <stdarg.h>
#include <stdio.h>

bool log_verbose;

static void log_line(const char *prefix, const char *format, va_list args)
{
	char raw[2048], clean[4096];

	vsnprintf(raw, sizeof(raw), format, args);
	text_clean_into(clean, sizeof(clean), raw);
	fprintf(stderr, "ncclbpf: %s%s\n", prefix, clean);
}

#define LOG_ARGUMENTS(prefix, format)           \
	do {                                    \
		va_list args;                   \
		va_start(args, format);         \
		log_line(prefix, format, args); \
		va_end(args);                   \
	} while (0)

void log_error(const char *format, ...)
{
	LOG_ARGUMENTS("", format);
}

void log_warning(const char *format, ...)
{
	LOG_ARGUMENTS("warning: ", format);
}

void log_debug(const char *format, ...)
{
	if (log_verbose)
		LOG_ARGUMENTS("", format);
}

void usage_error(const char *format, ...)
{
	LOG_ARGUMENTS("", format);
	exit(EXIT_USAGE);
}
