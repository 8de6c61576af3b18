/* The merged stacks of a fleet's jobs, as trees for people or as JSON lines. */
#pragma once
#include "analysis/stacks/tree.h"
#include <stdio.h>

/* The fleet must be finished. Returns the number of threads that had a stack to show. */
size_t print_stacks(FILE *stream, const struct fleet *fleet, const struct tree_options *options,
		    bool as_json);

/* The words of a tree, for other views. Each gives a new string. */

/* Who passes the node: "3 ranks: 0-2". */
char *stack_crowd_text(const struct stack_node *node);
char *stack_gap_crowd_text(const struct stack_gap *gap);
/* What a leaf's threads do there, such as "blocked in read() on /data/a"; or "". */
char *stack_leaf_text(const struct stack_node *leaf);
