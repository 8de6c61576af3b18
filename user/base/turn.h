/*
 * Lets one thread at a time work on a subject, so that others can use its answer and need not do
 * the same work. That thread may never return, so the others wait only for a while.
 */
#pragma once
#include "base/base.h"

/* The subject is any bytes, as for a hash map. False if it did not come free within a second. */
bool turn_take(const void *subject, size_t size);
/* After a turn_take() that gave true. */
void turn_end(const void *subject, size_t size);
