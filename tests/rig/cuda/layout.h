/* Where the structures that NCCL shares with its kernels keep their members, read from DWARF. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum direction { RECV, SEND };

/* A member's position, in bits. `bits` is 0 if there is no such member. */
struct field {
	size_t at, bits;
};

struct layout {
	struct {
		size_t size;
		struct field comm, channels, storage, works, mask;
	} args;
	struct {
		size_t size;
		struct field type, next, base, members, function, extended, collective;
	} batch;
	struct {
		size_t size;
		struct field first, last, root, in, out, count[3], grains[3];
	} coll;
	struct {
		size_t size; /* 0 before 2.29 */
		struct field hops, chunk, in, out, bytes;
	} broadcast;
	struct {
		size_t size;
		struct field channels, base;
		struct p2p_side {
			struct field address, bytes, peer, parts, chunk, ll;
		} side[2];
	} p2p;
	struct {
		struct field rank, ranks, buffer_sizes, abort, channels, consumed, progress;
	} comm;
	struct {
		size_t size;
		struct field peers, prev, next, index, order, up, down;
	} channel;
	struct {
		struct field completed, completed_ns, active;
	} progress; /* from 2.32 */
	struct field peer[2];
	struct {
		size_t size;
		struct field buffers, head, tail, step, step_size, slots;
	} conn;
	struct {
		size_t size;
		struct field mode, offset, bytes;
	} slot;
	/* cudaDeviceProp, which depends on the CUDA that NCCL was built with. */
	struct {
		size_t size;
		struct field name, uuid, memory, major, since_cuda_12;
	} device;
	struct field comm_hash, comm_progress; /* of the host's ncclComm */
};

void layout_read(struct layout *layout, const char *path);

/* The value of an integer, pointer or bit-field member, zero-extended. */
uint64_t field_get(const void *object, struct field field);

static inline void *field_address(const void *object, struct field field)
{
	return (char *)object + field.at / 8;
}

static inline void *field_pointer(const void *object, struct field field)
{
	return (void *)field_get(object, field);
}
