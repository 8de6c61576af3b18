#include "views/top/messages.h"
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_MESSAGES = 200 };

void messages_hold(struct messages *messages)
{
	int ends[2];

	*messages = (struct messages){ .fd = -1 };
	if (!isatty(STDERR_FILENO) || pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return;
	messages->fd = ends[0];
	messages->terminal = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	dup2(ends[1], STDERR_FILENO);
	close(ends[1]);
}

static void end_line(struct messages *messages)
{
	message_list *lines = &messages->lines;

	if (lines->len == MAX_MESSAGES) {
		free(lines->items[0]);
		memmove(lines->items, lines->items + 1, --lines->len * sizeof(*lines->items));
	}
	*vec_push(lines) = xasprintf("%.*s", (int)messages->partial_length, messages->partial);
	messages->partial_length = 0;
}

void messages_collect(struct messages *messages)
{
	char bytes[4096];

	for (ssize_t count;
	     messages->fd >= 0 && (count = read(messages->fd, bytes, sizeof(bytes))) > 0;) {
		for (const char *byte = bytes; byte < bytes + count; byte++) {
			if (*byte == '\n')
				end_line(messages);
			else if (messages->partial_length < sizeof(messages->partial))
				messages->partial[messages->partial_length++] = *byte;
		}
	}
}

void messages_release(struct messages *messages)
{
	if (messages->fd < 0)
		return;
	dup2(messages->terminal, STDERR_FILENO);
	messages_collect(messages);
	close(messages->terminal);
	close(messages->fd);
	vec_for_each (line, &messages->lines) {
		fprintf(stderr, "%s\n", *line);
		free(*line);
	}
	vec_free(&messages->lines);
}
