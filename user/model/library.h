/* The libraries that are traced, as rows know them. */
#pragma once
#include "base/base.h"

/* What probes can tell of a library. Each build may lack some. */
enum feature {
	FEATURE_STATES = 1 << 0,      /* when its threads are active and idle */
	FEATURE_OPERATIONS = 1 << 1,  /* network operations that finish */
	FEATURE_COLLECTIVES = 1 << 2, /* calls of collectives, and of send and receive */
	FEATURE_API = 1 << 3,	      /* other calls, with their time and result */
};

struct reading;

struct library_type {
	const char *name;		    /* "NCCL" */
	bool has_ranks;			    /* its processes are the ranks of a job */
	const struct row_type *const *rows; /* those that it gives, ending in NULL */
	/* Optional: adds the notes that follow from the figures of its rows. */
	void (*explain)(struct reading *reading);
};

/* One build of a library. */
struct library {
	const struct library_type *type;
	char version[32]; /* "2.28.9", or "" */
	unsigned features;
};

/* The model's part of the table of backends. It ends in NULL. */
extern const struct library_type *const library_types[];

/* Equal ones have one address, and live as long as the program. Any thread may call it. */
const struct library *library_get(const struct library_type *type, const char *version,
				  unsigned features);
