/* The rings through which the programs send what maps cannot hold. */
#include "trace/engine.h"
#include <errno.h>
#include <sys/epoll.h>

struct ring {
	struct tracer *tracer;
	struct ring_buffer *buffer;
	void (*take)(struct tracer *tracer, const void *record);
	int64_t size, left; /* bytes; what the current drain may still take */
};

/* libbpf goes on for as long as the programs keep up, which would hold the lock for good. */
static int on_record(void *context, void *record, size_t size)
{
	struct ring *ring = context;

	ring->take(ring->tracer, record);
	return (ring->left -= size) > 0 ? 0 : -EAGAIN;
}

struct ring *ring_open(struct tracer *tracer, const struct bpf_map *map,
		       void (*take)(struct tracer *, const void *))
{
	/* Edge-triggered: most records are written without a wake-up, and wait for the next tick.
	 */
	struct epoll_event woken = { .events = EPOLLIN | EPOLLET };
	struct ring *ring = *vec_push(&tracer->rings) = xcalloc(1, sizeof(*ring));

	*ring = (struct ring){ tracer, ring_buffer__new(bpf_map__fd(map), on_record, ring, NULL),
			       take, .size = bpf_map__max_entries(map) };
	return !ring->buffer || epoll_ctl(tracer->epoll, EPOLL_CTL_ADD, bpf_map__fd(map), &woken)
		       ? NULL
		       : ring;
}

bool ring_drain(struct ring *ring)
{
	ring->left = ring->size;
	return ring_buffer__consume(ring->buffer) >= 0;
}

bool rings_drain(struct tracer *tracer)
{
	bool emptied = true;

	/* Whatever was in a ring when the drain began is within a ring's worth. */
	tracer->drained_ns = now_ns();
	vec_for_each (ring, &tracer->rings)
		emptied &= ring_drain(*ring);
	return emptied;
}
