/* Names the processes that a note is about. */
#pragma once
#include "model/reading.h"

/*
 * "ranks 2-3 (pid 811-812)" if the reading has a trainer's rank for each, and else "pid 811-812".
 * `reading` may be NULL. It sorts the pids, and cuts each list after `max_ranges`.
 */
struct phrase note_owners_phrase(const struct reading *reading, int *pids, size_t count,
				 size_t max_ranges);
