/*
 * Messages: one line each on standard error, as "ncclbpf: action and object: cause; remedy".
 * They pass through text_clean(), so names from a traced process can be printed as they are.
 */
#pragma once
#include "base/base.h"

extern bool log_verbose;

void log_error(const char *format, ...) PRINTF(1);
void log_warning(const char *format, ...) PRINTF(1);
/* What the program is doing, when the user would otherwise wonder. */
#define log_status log_error
/* Only with --verbose. */
void log_debug(const char *format, ...) PRINTF(1);
/* Prints an error and exits with EXIT_USAGE. */
_Noreturn void usage_error(const char *format, ...) PRINTF(1);
