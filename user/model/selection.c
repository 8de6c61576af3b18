#include "model/selection.h"
#include "base/spelling.h"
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
