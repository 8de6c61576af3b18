/* Copies arrays out of a profiler's memory. The tracer makes sense of them: BPF has no doubles. */
#pragma once
#include "bpf/maps.h"

enum { ROCM_RING_BYTES = 4 << 20 };

RING(rocm_events, ROCM_RING_BYTES);

struct copy {
	struct rocm_event event;
	__u64 subject, extra;
	__u64 address, total; /* the array, and its number of items */
	__u64 item_size;      /* unless they are pointers */
	__u64 done;
};

/* As output() decides it, for a record that has been reserved. */
static __always_inline void submit_rocm(void *record, __u64 size, int urgent)
{
	__u64 waiting = bpf_ringbuf_query(&rocm_events, BPF_RB_AVAIL_DATA);

	urgent |= waiting - ROCM_RING_BYTES / 8 <= size + 8;
	bpf_ringbuf_submit(record, urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

static __always_inline __u64 read_word(__u64 address)
{
	__u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/* A dispatch's description starts with its size, which differs by release, and ends in its info. */
static __always_inline __u64 dispatch_info(__u64 description)
{
	return description + read_word(description) - 128;
}

/* A buffer's items are pointers to headers, each a kind and a pointer. */
static __always_inline long read_buffered(struct rocm_chunk *chunk, const struct copy *copy)
{
	/* The verifier of 6.1 refuses a loop that clang closes by falling through. */
#pragma unroll
	for (__u32 i = 0; i < CHUNK_RECORDS; i++) {
		if (i >= chunk->count)
			break;
		struct {
			__u32 category, kind;
			__u64 payload;
		} header;
		__u64 pointer = read_word(copy->address + 8 * (copy->done + i));
		long error = bpf_probe_read_user(&header, sizeof(header), (void *)pointer);

		/* Bounded next to its use: the verifier of 6.1 loses the bound of a spilled value.
		 */
		__u64 size = *(const volatile __u64 *)&copy->item_size;
		if (size > sizeof(struct rocm_record))
			return -1;
		if (header.category != BUFFERED_COUNTERS)
			header.kind = 0;
		if (header.kind == BUFFERED_VALUE)
			error = bpf_probe_read_user(&chunk->items[i], size, (void *)header.payload);
		else if (header.kind == BUFFERED_DISPATCH)
			bpf_probe_read_user(&chunk->items[i], sizeof(struct rocm_dispatch),
					    (void *)dispatch_info(header.payload));
		if (error)
			return error;
		chunk->kinds[i] = header.kind;
	}
	return 0;
}

static __always_inline long read_chunk(struct rocm_chunk *chunk, const struct copy *copy)
{
	__u64 left = copy->total - copy->done;

	if (copy->event.type == ROCM_EVENT_AGENT) {
		chunk->count = 1;
		return bpf_probe_read_user(&chunk->agent, sizeof(chunk->agent),
					   (void *)read_word(copy->address + 8 * copy->done));
	}
	__u64 room = copy->event.type == ROCM_EVENT_TEXT ? CHUNK_BYTES : CHUNK_RECORDS;
	chunk->count = left < room ? left : room;
	if (copy->event.type == ROCM_EVENT_BUFFER)
		return read_buffered(chunk, copy);

	__u64 size = chunk->count * copy->item_size;
	barrier_var(size);
	if (size > CHUNK_BYTES)
		return -1;
	return bpf_probe_read_user(chunk->bytes, size,
				   (void *)(copy->address + copy->done * copy->item_size));
}

/*
 * These three give whether there is more to copy. They are not static, so that the verifier goes
 * through each once, and not once for every turn of the loops around it.
 */
__noinline int rocm_copy_chunk(struct copy *copy)
{
	if (!copy || copy->done >= copy->total)
		return 0;
	struct rocm_chunk *chunk = bpf_ringbuf_reserve(&rocm_events, sizeof(*chunk), 0);
	if (!chunk)
		return 0;
	chunk->event = copy->event;
	chunk->subject = copy->subject;
	chunk->extra = copy->extra;
	chunk->total = copy->total;
	chunk->first = copy->done;
	if (read_chunk(chunk, copy)) {
		bpf_ringbuf_discard(chunk, 0);
		return 0;
	}
	copy->done += chunk->count;
	submit_rocm(chunk, sizeof(*chunk), 0);
	return 1;
}

__noinline int rocm_copy_chunks(struct copy *copy)
{
	for (int i = 0; i < CHUNK_FAN; i++) {
		if (!rocm_copy_chunk(copy))
			return 0;
	}
	return 1;
}

__noinline int rocm_copy_all(struct copy *copy)
{
	for (int i = 0; i < CHUNK_FAN; i++) {
		if (!rocm_copy_chunks(copy))
			return 0;
	}
	return 1;
}

/* Its time depends on the array, so it is measured and charged on top of the hit's. */
static __always_inline void copy_out(const struct hit *hit, struct copy *copy)
{
	__u64 began = bpf_ktime_get_ns();

	copy->event.tracee = hit->site->tracee;
	rocm_copy_all(copy);
	hit->thread->spent_ns += bpf_ktime_get_ns() - began;
	if (copy->done < copy->total && copy->event.type <= ROCM_EVENT_BUFFER)
		__sync_fetch_and_add(&hit->control->rocm.lost_records,
				     (__u32)(copy->total - copy->done));
}
