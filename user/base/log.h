/*
 * Messages: one line each on standard error, as "ncclbpf: action and object: cause; remedy".
 * They pass through text_clean(), so names from a traced process can be printed as they are.
 */
#pragma once
#include "base/base.h"
#include <stdarg.h>

/* The reader of many hosts' output tells a warning from an error by this. */
#define LOG_WARNING_PREFIX "ncclbpf: warning: "

extern bool log_verbose;

void log_error(const char *format, ...) PRINTF(1);
void log_warning(const char *format, ...) PRINTF(1);
/* What the program is doing, when the user would otherwise wonder. */
#define log_status log_error
/* Only with --verbose. */
void log_debug(const char *format, ...) PRINTF(1);
/* Prints an error and exits with EXIT_USAGE. */
_Noreturn void usage_error(const char *format, ...) PRINTF(1);

/* A library's own lines, as they are. */
void log_passed_on(const char *format, va_list args);

/*
 * From here on, messages are queued for a thread of their own, so that logging never blocks. If
 * standard error takes too few of them, further ones are dropped and counted. 0 or -errno.
 */
int log_in_background(void);
/* Waits for the queue to empty, but not for a reader that has stopped. It also runs at exit. */
void log_flush(void);
