/* The merged stacks of a fleet's jobs, as trees for people or as JSON lines. */
#pragma once
#include "analysis/stacks/tree.h"
#include <stdio.h>

/* The fleet must be finished. Returns the number of threads that had a stack to show. */
size_t print_stacks(FILE *stream, const struct fleet *fleet, const struct tree_options *options,
		    bool as_json);
