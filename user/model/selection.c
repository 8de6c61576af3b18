#include "model/selection.h"
#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

bool selection_add(struct selection *selection, const char *pattern)
{
	size_t before = selection->named.len;

	for_each_row_type (type) {
		for_each_counter (counter, type) {
			if (!fnmatch(pattern, counter->name, FNM_CASEFOLD))
				*vec_push(&selection->named) = counter;
		}
	}
	return selection->named.len > before;
}

bool selection_has(const struct selection *selection, const struct counter *counter)
{
	vec_for_each (named, &selection->named) {
		if (*named == counter)
			return true;
	}
	return !selection->named.len;
}

/* Levenshtein's, ignoring case. `name` is one of ours, and so short. */
static size_t edit_distance(const char *typed, const char *name)
{
	size_t length = strlen(name), row[64];

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *typed; typed++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t replaced =
				diagonal + (tolower((unsigned char)*typed) != name[j - 1]);

			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

const char *nearest_counter_name(const char *typed)
{
	const char *nearest = NULL;
	size_t least = SIZE_MAX;

	for_each_row_type (type) {
		for_each_counter (counter, type) {
			/* People also leave out the family: "idle-rate". */
			size_t distance = MIN(edit_distance(typed, counter->name),
					      edit_distance(typed, strchr(counter->name, '.') + 1));

			if (distance < least) {
				least = distance;
				nearest = counter->name;
			}
		}
	}
	return nearest;
}
