/* What a mapped file is, and where to probe it. */
#pragma once
#include "bpf/sites.h"
#include "model/library.h"
#include "model/note.h"
#include "proc/layout.h"

enum { MAX_SITES = 256, MAX_GLOBALS = 4, LIMITATION_SIZE = 256 };

struct probe_site {
	uint64_t offset;  /* in the file */
	uint64_t address; /* in the file's own address space */
	uint16_t role;	  /* enum site_role */
	uint16_t detail;
	bool emulated; /* by every supported kernel; a stepped site costs about 16 times more */
};

/* What a library says about its debug file. */
struct debug_reference {
	uint8_t build_id[32];
	uint8_t build_id_size;
	char link[128]; /* a file name, or "" */
	uint32_t link_crc;
};

/* Plain data, since it comes back from another process. */
struct image {
	uint32_t
		backend; /* its place in the table of backends, from 1; 0 if it is of no interest */
	const struct library
		*library;      /* NULL if it is of no interest. It is set outside the sandbox */
	char version[32];      /* "2.28.9", or "" */
	uint32_t version_code; /* as its backend counts versions: 22809; or 0 */
	/* The executable segment that holds the sites, to get a process's load bias from. */
	uint64_t text_offset, text_address, text_size;
	/* Its size, if the public calls that are made from within it are not to be counted. */
	uint64_t own_code_size;
	/* Either all its library's edges have a site or none has; likewise for every other role. */
	struct probe_site sites[MAX_SITES];
	uint32_t site_count;
	uint64_t
		globals[MAX_GLOBALS]; /* of its variables in the file's own space; 0 if not known */
	struct layout layout;
	/* Why there are no edge sites, and why no layout, with the remedy; "" when there are. */
	char no_edges[LIMITATION_SIZE], no_layout[LIMITATION_SIZE];
	char no_calls[LIMITATION_SIZE]; /* which of its functions have no sites */

	uint8_t wants_debug_file; /* for what it lacks. Not bool: what comes back may hold any bits
				   */
	struct debug_reference reference;
};

struct image_request {
	int fd;			/* the mapped file itself */
	const char *path;	/* as its process names it */
	const char *root;	/* that process's root folder, to find debug files under */
	const char *debug_file; /* given by the user, or NULL */
};

/*
 * Parses the file in a child without privileges, under limits on time and memory, and checks what
 * comes back. Returns 0 (also for a file of no interest), or -errno with the cause in
 * image->no_edges. Threads may call it at the same time.
 */
int image_analyze(const struct image_request *request, struct image *image);

/* Its two steps. The second takes the result of the first, and keeps it if it can add nothing. */
struct debug_files;
int image_analyze_alone(const struct image_request *request, struct image *image);
int image_add_debug(const struct image_request *request, const struct debug_files *files,
		    struct image *image);

/* A SITE_API also counts as a SITE_EDGE: a thread is active inside the call. */
bool image_has_role(const struct image *image, enum site_role role);

/* Adds a note for each thing that cannot be traced or read in a process that has this file. */
void image_explain(const struct image *image, pid_t pid, note_list *notes);
