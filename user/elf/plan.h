/* What the planner of each library is, and the services that it adds sites with. */
#pragma once
#include "elf/code.h"
#include "elf/image.h"
#include "elf/layout.h"
#include <sys/types.h>

struct planner {

	/* Runs on every mapped file: rule most out by binary_imports() or binary_exports(). */
	bool (*identify)(const struct binary *binary);
	/* Fills in all but the backend and the segment. */
	void (*plan)(const struct binary *binary, struct image *image);
	/* Whether to look for a separate debug file when the file itself lacks something. */
	bool wants_debug_file;
	const struct layout_descriptor *layout; /* or NULL */
	unsigned edges;		/* that a thread with states has, a bit for each enum edge */
	unsigned api_functions; /* how many the details of its SITE_API sites can name */
	unsigned api_mask;	/* the bits of such a detail that do */
	/*
	 * Optional: whether a fork, which has the library's code at these addresses from its
	 * parent, uses it. One that does not is taken for a data loader, and is not traced.
	 */
	bool (*is_used_by_fork)(pid_t pid, uint64_t code_start, uint64_t code_size);
};

/* This folder's part of the table of backends. The first that identifies a file gets it. */
extern const struct planner *const planners[];
extern const size_t backend_count;

static inline const struct planner *planner_of(const struct image *image)
{
	return planners[image->backend - 1];
}

/*
 * Each returns false if it could not add every site, and may have added some: a planner then
 * calls plan_drop_role(), since a role with sites missing would give wrong counts.
 */
bool plan_site(const struct binary *binary, struct image *image,
	       const struct instruction *instruction, enum site_role role, unsigned detail);
/*
 * One site that is hit once a call, where the first `arguments` are still where the caller put
 * them: an emulated instruction if there is one, else the entry.
 */
bool plan_entry(const struct binary *binary, struct image *image, const struct function *function,
		unsigned arguments, enum site_role role, unsigned detail);
/*
 * Sites of which one is hit as each call returns, where neither its result nor its stack matters:
 * emulated instructions where there are such. A function with a tail call cannot have them.
 */
bool plan_returns(const struct binary *binary, struct image *image, const struct function *function,
		  enum site_role role, unsigned detail);
void plan_drop_role(struct image *image, enum site_role role);

/* Writes one of the image's limitations. */
void plan_explain(char limitation[LIMITATION_SIZE], const char *format, ...) PRINTF(2);
