/* Merges the stacks of one job, from the outermost frame inwards, into trees. */
#pragma once
#include "analysis/stacks/jobs.h"

struct tree_options {
	bool all_threads; /* not only main threads */
	bool native;	  /* also the native frames inside a Python thread's innermost one */
};

struct tree_thread {
	const struct job_process *process;
	const struct thread_stack *thread; /* in a gap, NULL */
};

typedef VEC(struct tree_thread) tree_thread_list;

/*
 * A frame, or else a remark such as the name of a thread. Each path ends in a leaf, which says what
 * its threads do there.
 */
struct stack_node {
	struct stack_node *parent;
	VEC(struct stack_node *) children; /* with the most threads first */
	char *text;			   /* by which it is merged; a leaf's is for no reader */
	const struct stack_frame *frame;   /* the first that had this text, or NULL */
	size_t count;			   /* of the threads that pass it */
	bool starts_thread;	  /* the frames above it are a thread's that waits for this */
	tree_thread_list threads; /* of a leaf */
};

enum tree_kind { TREE_MAIN, TREE_OTHER_THREADS, TREE_LOADERS, TREE_KIND_COUNT };

/* What is lacking from the stacks of some processes. The text is that of the first of them. */
struct stack_gap {
	const char *code, *text;
	bool has_stack; /* they are in a tree even so */
	tree_thread_list processes;
};

struct stack_trees {
	struct stack_node roots[TREE_KIND_COUNT];
	VEC(struct stack_gap) gaps;
	VEC(struct stack_node *) nodes; /* all but the roots, each after its parent */
};

/* They point into the job and its fleet. The time taken is linear in the job's threads. */
void stack_trees_build(const struct stack_job *job, const struct tree_options *options,
		       struct stack_trees *trees);
void stack_trees_free(struct stack_trees *trees);
