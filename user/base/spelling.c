#include "base/spelling.h"
#include <ctype.h>
#include <string.h>

size_t edit_distance(const char *typed, const char *name)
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

const char *likely_name(const char *typed, const char *const *names)
{
	const char *nearest = NULL;
	size_t least = SIZE_MAX, length = strlen(typed);

	for (; *names; names++) {
		bool is_start = length > 1 && !strncasecmp(typed, *names, length);
		size_t distance = is_start ? 0 : edit_distance(typed, *names);

		if (distance < least && 2 * distance <= strlen(*names) && distance < length) {
			least = distance;
			nearest = *names;
		}
	}
	return nearest;
}
