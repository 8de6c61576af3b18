/*
 * A small HTTP server on libevent. A connection carries one request, and the number of connections,
 * their age and their buffers are all bounded, so no client can grow our memory or shut others out.
 */
#pragma once
#include "base/base.h"
#include <event2/event.h>

/* What is sent. Clients share it, and it is freed when they and its maker have released it. */
struct http_page {
	const char *type; /* its Content-Type */
	char *body;
	size_t size;
	unsigned users;
	bool is_failure; /* it is sent with the status 503 */
};

/* Takes the body over. */
struct http_page *http_page_new(const char *type, char *body, size_t size);
/* Accepts NULL. */
void http_page_release(struct http_page *page);

/* Gives the page at `path`, which stays the source's to release; or NULL if there is none. */
typedef struct http_page *page_source(void *context, const char *path);

struct http_server;

/* Listens on ADDR:PORT, [ADDR]:PORT or :PORT. NULL after saying why not; bad syntax exits. */
struct http_server *http_listen(struct event_base *events, const char *address, page_source *source,
				void *context);
/* "127.0.0.1:9757", with the port that the kernel chose for a port of 0. */
const char *http_address(const struct http_server *server);
/* Accepts NULL. */
void http_close(struct http_server *server);
