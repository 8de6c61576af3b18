#include "base/file.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

ssize_t file_read(char *buffer, size_t size, const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list args;
	ssize_t got;
	size_t used = 0;

	va_start(args, path_format);
	vsnprintf(path, sizeof(path), path_format, args);
	va_end(args);

	may_block();
	buffer[0] = '\0';
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	while ((got = read(fd, buffer + used, size - 1 - used)) > 0)
		used += got;
	ssize_t result = got < 0 ? -errno : (ssize_t)used;
	buffer[used] = '\0';
	close(fd);
	return result;
}

const char *file_value(const char *text, const char *key)
{
	size_t length = strlen(key);

	for (const char *line = text; *line; line += *line == '\n') {
		if (!strncmp(line, key, length))
			return line + length + strspn(line + length, " \t");
		line = strchrnul(line, '\n');
	}
	return NULL;
}
