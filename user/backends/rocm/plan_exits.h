/* Where a call of a function ends, which after a tail call is in another function's code. */
#pragma once
#include "elf/code.h"

struct api_exit {
	struct instruction instruction;
	unsigned flags; /* API_RETURN or API_TAIL_CALL, with API_SHARED in another function */
};

typedef VEC(struct api_exit) api_exit_list;

/*
 * Adds the function's exits, and in place of each tail call those of the function that it leads to.
 * A tail call stays one if it leads through a pointer, out of the file, to code whose exits are in
 * doubt, or to one of `probed`, which ends with 0. False if the function's own exits are in doubt.
 */
bool api_exits_find(const struct binary *binary, const struct function *function,
		    const uint64_t *probed, api_exit_list *exits);
