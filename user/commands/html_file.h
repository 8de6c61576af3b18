/* The file of --html. */
#pragma once
#include "base/base.h"

/* A row of a command's options. */
#define HTML_OPTION(key)                                                             \
	{                                                                            \
		"html", key, "FILE", 0, "Also write a page for a browser to FILE", 0 \
	}

struct html_file {
	const char *path; /* NULL if no page is wanted */
	bool is_open;
	int fd;
};

/*
 * Before the work, so that a file that cannot be written costs none. It changes nothing, and leaves
 * no new file. Says why if it gives false.
 */
bool html_file_check(struct html_file *file);
/* Puts the page in place of what the file holds, and frees it. Says why if it gives false. */
bool html_file_write(struct html_file *file, char *page);
