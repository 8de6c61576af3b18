/* Finds what a mistyped name was meant to be. */
#pragma once
#include "base/base.h"

/* Levenshtein's, ignoring case. `name` is one of ours: in lower case, and under 64 bytes. */
size_t edit_distance(const char *typed, const char *name);

/* The name that is near enough to be suggested, or NULL. A NULL ends `names`. */
const char *likely_name(const char *typed, const char *const *names);
