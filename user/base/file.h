/* Reading the small files of /proc and /sys. */
#pragma once
#include "base/base.h"
#include <sys/types.h>

/* Reads up to size - 1 bytes and ends them with a NUL. Returns their number, or -errno. */
ssize_t file_read(char *buffer, size_t size, const char *path_format, ...) PRINTF(3);

/* What follows `key` and its blanks on the first line that starts with it, or NULL. */
const char *file_value(const char *text, const char *key);
