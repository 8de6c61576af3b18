/* A libnccl.so.2: its local symbols and layouts, read by the launcher, and its copy in a rank. */
#pragma once
#include "base/base.h"
#include "common/options.h"
#include "cuda/layout.h"

enum { MAX_LIBRARIES = 2 };

struct symbol {
	char *name;
	uintptr_t offset;
	size_t size;
};

struct library {
	const char *path;
	struct layout layout;
	VEC(struct symbol) symbols; /* cudart's functions and the kernels' host stubs */
	uintptr_t specialised; /* NCCL's table of the device functions with a kernel of their own */
	uintptr_t host_hash;   /* its function that hashes NCCL_HOSTID */
	void *handle;
	uintptr_t base;
};

/* Closes the files again, so that ranks map and hold only what a real job does. */
struct library *library_read(const struct library_files *files);
void library_load(struct library *library);

/* The loaded library that holds this code. */
const struct library *library_at(const void *code);
/* An exported function. */
void *library_function(const struct library *library, const char *name);
/* The mangled name of the kernel with this host stub. */
const char *library_kernel_name(const struct library *library, const void *stub);
/* How a loaded library identifies this host. */
uint64_t library_host_hash(const struct library *library);
/* Overwrites the entry of a cudart function, if the library has it, with a jump. */
void library_redirect(const struct library *library, const char *name, void *to);
