/*
 * Puts the stacks of many snapshots together again from their parts, which come in any order, twice
 * or never. A stored id means something only within its own run, so no host's records can change
 * another's stack. Stacks that turn out equal share their frames across the whole fleet.
 */
#pragma once
#include "base/hashmap.h"
#include "model/call_stack.h"
#include <pthread.h>

enum { MAX_STORED_FRAMES = 1024 };

/* The distinct stacks of a fleet, for any thread. All zeros is an empty one. */
struct stack_set {
	pthread_mutex_t lock;
	struct hashmap by_id; /* here stacks have equal ids only if they are equal */
};

/* For one thread at a time. */
struct stack_table {
	struct stack_set *distinct;
	struct hashmap stored;	     /* by run and stored id */
	struct stored_stack *latest; /* of those, which are also a list */
};

struct stack_part {
	uint64_t run, id;
	size_t first, total; /* the place of its first frame; the frames of the whole stack */
	bool complete;	     /* of the whole stack */
	frame_list frames;
};

/* For the caller to release. It gets its frames and its id once all of its parts have come. */
struct call_stack *stack_table_get(struct stack_table *table, uint64_t run, uint64_t id);
/* Takes the frames over. False if the part contradicts an earlier one. */
bool stack_table_add(struct stack_table *table, struct stack_part *part);
/* Takes a whole stack over, and gives an equal one that may have other owners, to release. */
struct call_stack *stack_table_share(struct stack_table *table, struct call_stack *stack);
/*
 * A stack that lacks a part gets the frames inside of that part, and is not complete. The table is
 * then empty, and the stacks live on with those who got them.
 */
void stack_table_finish(struct stack_table *table);
/* After that of every table that uses it. */
void stack_set_free(struct stack_set *set);
