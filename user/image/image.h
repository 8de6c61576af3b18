/* What a mapped file is, and where to probe it. */
#pragma once
#include "bpf/sites.h"
#include "image/layout.h"

enum library {
	LIBRARY_NONE,
	LIBRARY_NCCL,
	LIBRARY_RCCL,
	LIBRARY_ROCPROFILER,
	LIBRARY_HPX,
	LIBRARY_COUNT
};

enum { MAX_SITES = 256, LIMITATION_SIZE = 256 };

struct probe_site {
	uint64_t offset;  /* in the file */
	uint64_t address; /* in the file's own address space */
	uint16_t role;	  /* enum site_role */
	uint16_t detail;
	bool emulated; /* by every supported kernel; a stepped site costs about 16 times more */
};

/* Variables that lead to NCCL's structures. */
enum global_id {
	GLOBAL_COMMS,	   /* ncclComms */
	GLOBAL_COMM_COUNT, /* nNcclComms */
	GLOBAL_LAST_PROXY, /* ncclLastProxyState */
	GLOBAL_COUNT
};

/* Plain data, since it comes back from another process. */
struct image {
	enum library library;
	char version[32];      /* "2.28.9", or "" */
	uint32_t version_code; /* 22809, or 0; for rocprofiler-sdk, an enum rocm_abi */
	/* The executable segment that holds the sites, to get a process's load bias from. */
	uint64_t text_offset, text_address;
	/* Its size, if the public calls that are made from within it are not to be counted. */
	uint64_t own_code_size;
	/* Either all its library's edges have a site or none has; likewise for every other role. */
	struct probe_site sites[MAX_SITES];
	uint32_t site_count;
	uint64_t globals[GLOBAL_COUNT]; /* addresses in the file's own space; 0 if not known */
	struct layout layout;
	/* Why there are no edge sites, and why no layout, with the remedy; "" when there are. */
	char no_edges[LIMITATION_SIZE], no_layout[LIMITATION_SIZE];
	char no_calls[LIMITATION_SIZE]; /* which of rocprofiler-sdk's functions have no sites */
};

struct image_request {
	int fd;			/* the mapped file itself */
	const char *path;	/* as its process names it */
	const char *root;	/* that process's root folder, to find debug files under */
	const char *debug_file; /* given by the user, or NULL */
};

/*
 * Parses the file in a child without privileges, under limits on time and memory, and checks what
 * comes back. Returns 0 (with LIBRARY_NONE for a file of no interest), or -errno with the cause in
 * image->no_edges. Threads may call it at the same time.
 */
int image_analyze(const struct image_request *request, struct image *image);

/* "NCCL", "RCCL", "rocprofiler-sdk" or "HPX". */
const char *library_name(enum library library);

/* A SITE_API also counts as a SITE_EDGE: a thread is active inside the call. */
bool image_has_role(const struct image *image, enum site_role role);

static inline bool image_is_nccl(const struct image *image)
{
	return image->library == LIBRARY_NCCL || image->library == LIBRARY_RCCL;
}
