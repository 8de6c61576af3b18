/* Standard error, held back while it would write across the screen. */
#pragma once
#include "views/top/view.h"

struct messages {
	message_list lines; /* the latest */
	int fd;		    /* readable when there are more; -1 if none are held back */
	int terminal;	    /* standard error as it was */
	char partial[4096];
	size_t partial_length;
};

/* Does nothing unless standard error is a terminal. A writer never waits; excess is dropped. */
void messages_hold(struct messages *messages);
void messages_collect(struct messages *messages);
/* Restores standard error and prints them there. */
void messages_release(struct messages *messages);
