/* What the planner of each library is, and the services that it adds sites with. */
#pragma once
#include "image/code.h"
#include "image/image.h"

struct planner {
	const char *name; /* for people */
	/* Runs on every mapped file: rule most out by binary_imports() or binary_exports(). */
	bool (*identify)(const struct binary *binary);
	/* Fills in all but the library and the segment. */
	void (*plan)(const struct binary *binary, struct image *image);
	/* Whether to look for a separate debug file when the file itself lacks something. */
	bool wants_debug_file;
};

/* By enum library; the first that identifies a file gets it. */
extern const struct planner *const planners[LIBRARY_COUNT];

extern const struct planner nccl_planner, rccl_planner, rocprofiler_planner, hpx_planner;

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
