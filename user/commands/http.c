#include "commands/http.h"
#include "base/log.h"
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netdb.h>
#include <string.h>

enum {
	/* Past either of these limits the oldest client makes way for the newest. */
	MAX_CLIENTS = 64,
	MAX_BUFFERED = 32 << 20, /* bytes, of the different pages that clients hold */
	MIN_CLIENTS = 4,
	MAX_REQUEST = 8192, /* bytes */
};
static const uint64_t MAX_CLIENT_NS = 30 * NS_PER_SEC;

/*
 * libevent 2.1 neither limits its connections nor says when one closes. So we make each one's
 * buffers and keep a reference to them: they have no callbacks once the connection has gone.
 */
struct client {
	struct bufferevent *buffers;
	uint64_t since_ns;
};

struct http_server {
	struct evhttp *http;
	struct event *sweeper;
	char *address;
	page_source *source;
	void *context;
	VEC(struct client) clients; /* oldest first */
	size_t largest_page;
};

static size_t pages_alive;

struct http_page *http_page_new(const char *type, char *body, size_t size)
{
	struct http_page *page = xcalloc(1, sizeof(*page));

	*page = (struct http_page){ type, body, size, .users = 1 };
	pages_alive++;
	return page;
}

void http_page_release(struct http_page *page)
{
	if (!page || --page->users)
		return;
	pages_alive--;
	free(page->body);
	free(page);
}

static void on_sent(UNUSED const void *body, UNUSED size_t size, void *page)
{
	http_page_release(page);
}

static bool is_connected(const struct client *client)
{
	bufferevent_event_cb on_event;

	bufferevent_getcb(client->buffers, NULL, NULL, &on_event, NULL);
	return on_event;
}

static void sweep(struct http_server *server, size_t most)
{
	static const struct timeval soon = { .tv_sec = 1 };
	size_t connected = 0, kept = 0;

	vec_for_each (client, &server->clients)
		connected += is_connected(client);
	vec_for_each (client, &server->clients) {
		if (is_connected(client) &&
		    (connected > most || now_ns() > client->since_ns + MAX_CLIENT_NS)) {
			bufferevent_trigger_event(client->buffers,
						  BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0);
			connected--;
		}
		if (is_connected(client))
			server->clients.items[kept++] = *client;
		else
			bufferevent_decref(client->buffers);
	}
	server->clients.len = kept;
	if (kept)
		evtimer_add(server->sweeper, &soon);
}

static size_t most_clients(const struct http_server *server)
{
	size_t most_pages = MAX(MIN_CLIENTS, MAX_BUFFERED / (server->largest_page + 1));

	return pages_alive > most_pages ? MIN(MAX_CLIENTS, most_pages) : MAX_CLIENTS;
}

static void on_sweep(UNUSED evutil_socket_t fd, UNUSED short what, void *server)
{
	sweep(server, most_clients(server));
}

static struct bufferevent *on_connection(struct event_base *events, void *context)
{
	struct http_server *server = context;
	struct bufferevent *buffers = bufferevent_socket_new(events, -1, BEV_OPT_CLOSE_ON_FREE);

	sweep(server, most_clients(server) - 1);
	if (buffers) {
		/* Or a client could go on sending, and be buffered, while its answer is written. */
		bufferevent_setwatermark(buffers, EV_READ, 0, 2 * MAX_REQUEST);
		bufferevent_incref(buffers);
		*vec_push(&server->clients) = (struct client){ buffers, now_ns() };
		event_active(server->sweeper, EV_TIMEOUT, 0);
	}
	return buffers;
}

static void on_request(struct evhttp_request *request, void *context)
{
	static const char not_found[] = "Not found. There are /metrics and /healthz.\n";
	struct http_server *server = context;
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
	struct http_page *page = path ? server->source(server->context, path) : NULL;
	struct evbuffer *body = evhttp_request_get_output_buffer(request);
	bool has_body = evhttp_request_get_command(request) != EVHTTP_REQ_HEAD;

	evhttp_add_header(headers, "Content-Type", page ? page->type : "text/plain; charset=utf-8");
	evhttp_add_header(headers, "Connection", "close");
	if (has_body && !page)
		evbuffer_add(body, not_found, sizeof(not_found) - 1);
	if (has_body && page &&
	    !evbuffer_add_reference(body, page->body, page->size, on_sent, page)) {
		page->users++;
		server->largest_page = MAX(server->largest_page, page->size);
	}
	evhttp_send_reply(request,
			  !page		     ? HTTP_NOTFOUND
			  : page->is_failure ? HTTP_SERVUNAVAIL
					     : HTTP_OK,
			  NULL, NULL);
}

static struct addrinfo *resolve(const char *address)
{
	static const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	char *text = xasprintf("//%s%s", *address == ':' ? "0.0.0.0" : "", address);
	struct evhttp_uri *uri = evhttp_uri_parse(text);
	struct addrinfo *found = NULL;

	free(text);
	if (!uri || evhttp_uri_get_port(uri) < 0 || *evhttp_uri_get_path(uri))
		usage_error(
			"--listen '%s': not an address and a port; write 127.0.0.1:9757 or [::1]:9757, or :9757 for every IPv4 address",
			address);
	const char *host = evhttp_uri_get_host(uri);
	char *name =
		*host == '[' ? xasprintf("%.*s", (int)strlen(host) - 2, host + 1) : xstrdup(host);
	char *port = xasprintf("%d", evhttp_uri_get_port(uri));
	int error = getaddrinfo(name, port, &hints, &found);

	if (error)
		log_error("cannot listen on %s: %s; give an IP address of this host", address,
			  gai_strerror(error));
	free(port);
	free(name);
	evhttp_uri_free(uri);
	return found;
}

static char *bound_address(int fd)
{
	struct sockaddr_storage address = { 0 };
	socklen_t size = sizeof(address);
	char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";

	getsockname(fd, (struct sockaddr *)&address, &size);
	getnameinfo((struct sockaddr *)&address, size, host, sizeof(host), port, sizeof(port),
		    NI_NUMERICHOST | NI_NUMERICSERV);
	return xasprintf(address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

static struct evconnlistener *open_listener(struct event_base *events, const char *address)
{
	const unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
	struct addrinfo *found = resolve(address);

	if (!found)
		return NULL;
	struct evconnlistener *listener = evconnlistener_new_bind(
		events, NULL, NULL, flags, -1, found->ai_addr, found->ai_addrlen);
	if (!listener)
		log_error(
			"cannot listen on %s: %s; %s", address, strerror(errno),
			errno == EADDRINUSE
				? "another exporter may be running, or choose a port with --listen"
				: "choose an address of this host with --listen");
	freeaddrinfo(found);
	return listener;
}

struct http_server *http_listen(struct event_base *events, const char *address, page_source *source,
				void *context)
{
	struct evconnlistener *listener = open_listener(events, address);

	if (!listener)
		return NULL;
	struct http_server *server = xcalloc(1, sizeof(*server));
	*server = (struct http_server){ .http = evhttp_new(events),
					.sweeper = evtimer_new(events, on_sweep, server),
					.address = bound_address(evconnlistener_get_fd(listener)),
					.source = source,
					.context = context };
	evhttp_bind_listener(server->http, listener);
	evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_headers_size(server->http, MAX_REQUEST);
	evhttp_set_max_body_size(server->http, 0);
	evhttp_set_bevcb(server->http, on_connection, server);
	evhttp_set_gencb(server->http, on_request, server);
	return server;
}

const char *http_address(const struct http_server *server)
{
	return server->address;
}

void http_close(struct http_server *server)
{
	if (!server)
		return;
	evhttp_free(server->http);
	sweep(server, 0);
	event_free(server->sweeper);
	vec_free(&server->clients);
	free(server->address);
	free(server);
}
