/* A CPU stand-in for NCCL's device kernels: the GPU's side of its three protocols. */
#pragma once
#include "base/base.h"
#include "common/data.h"
#include "common/links.h"
#include "cuda/layout.h"

/* Macros in NCCL, so DWARF does not have them. */
enum { FIFO_SLOTS = 8, MAX_FAN = 3 };
enum proto { PROTO_LL, PROTO_LL128, PROTO_SIMPLE };

/* One slice. Takes the sum of `recv` and `in`, and puts it in `send` and `out`. */
struct move {
	void *recv[MAX_FAN], *send[MAX_FAN]; /* connections; each list ends at its first NULL */
	enum link_fault fault[MAX_FAN];	     /* of `send` */
	bool announced[MAX_FAN];	     /* whether each of `send` has been given the size */
	enum proto proto;
	const char *in;
	char *out;
	size_t bytes;
	int steps;
	bool aligns; /* no slice: only rounds the step counts up to a multiple of `steps` */
};

/* Moves that happen in order, because one group of threads makes them. */
struct lane {
	const void *key;
	VEC(struct move) moves;
	size_t done;
};

/* Lanes that run side by side. */
struct batch {
	VEC(struct lane) lanes;
	uint32_t work_end; /* where its descriptors end in the work FIFO */
	int collective;	   /* its ncclFunc_t */
	int counted; /* the works whose completion this channel counts; each has one such channel */
	bool begun;
};

/* A thread block serves one channel, and begins a batch when all of the last one has ended. */
struct block {
	int channel;
	VEC(struct batch) batches;
	size_t done;
};

struct kernel {
	const struct layout *layout;
	const void *comm;
	enum type type;
	bool uses_work_fifo;
	VEC(struct block) blocks;
};

/* Turns a launch into blocks. `stub` is the kernel's host stub, `args` its argument block. */
struct kernel *kernel_plan(const void *stub, const void *args, enum link_fault fault);

size_t kernel_fifo_bytes(const struct kernel *kernel, enum proto proto);

/* Advances as far as the FIFOs allow. True if it has ended, and is freed. */
bool kernel_advance(struct kernel *kernel, bool *moved);
