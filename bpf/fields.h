/*
 * Reads members of NCCL's structures. A read of the process's memory costs about a tenth of a
 * probe, whatever its length. So members that lie together are copied in one piece.
 */
#pragma once
#include "bpf/maps.h"

/* One for each thread's slot, as a thread can be preempted inside a probe. */
struct span_copy {
	__u8 bytes[MAX_SPAN + sizeof(__u64)];
};

ARRAY(span_copies, struct span_copy, MAX_THREADS);

/* One of NCCL's structures, of which the bytes from `start` on may have been copied. */
struct object {
	const struct control *control;
	__u64 address;
	const struct span_copy *copy;
	__u32 start, size;
};

static __always_inline struct object object_at(const struct hit *hit, __u64 address)
{
	return (struct object){ hit->control, address, hit->copy, 0, 0 };
}

/* It takes the place of the thread's last copy, whose object must no longer be used. */
static __always_inline struct object object_copy(const struct hit *hit, __u64 address,
						 enum probed_span which)
{
	const struct span_of_members *span = &hit->control->spans[which];
	struct object object = object_at(hit, address);
	__u64 size = span->size;

	barrier_var(size);
	if (size > MAX_SPAN)
		return object;
	object.start = span->start;
	if (!bpf_probe_read_user(hit->copy->bytes, size, (void *)(address + object.start)))
		object.size = size;
	return object;
}

/* Reads a member. False, with zeros, if it is absent or unreadable. */
#define read_field(to, control, object, field)                                                 \
	({                                                                                     \
		__u32 offset_ = (control)->offsets[AT_##field];                                \
		*(to) = 0;                                                                     \
		offset_ != NO_OFFSET &&                                                        \
			!bpf_probe_read_user(to, sizeof(*(to)), (void *)((object) + offset_)); \
	})

/* The same for a struct object, from its copy if that has the member. */
#define take_field(to, object, field)                                                          \
	({                                                                                     \
		__u64 at_ = (__u32)((object)->control->offsets[AT_##field] - (object)->start); \
		int found_ = 1;                                                                \
		barrier_var(at_);                                                              \
		if (at_ < MAX_SPAN && at_ + sizeof(*(to)) <= (object)->size)                   \
			*(to) = *(const typeof(*(to)) *)((object)->copy->bytes + at_);         \
		else                                                                           \
			found_ = read_field(to, (object)->control, (object)->address, field);  \
		found_;                                                                        \
	})
