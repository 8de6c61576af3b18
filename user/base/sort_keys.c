/* A merge sort. Keys mostly come in long rising stretches, which cost it little. */
#include "base/sort_keys.h"
#include "base/parallel.h"
#include <string.h>

enum { FEW_KEYS = 12, KEYS_FOR_A_THREAD = 1 << 16 };

/* Both halves are sorted. `spare` has room for the first. */
static void merge(sort_key *keys, size_t half, size_t count, sort_key *spare)
{
	const sort_key *left = spare, *right = keys + half, *end = keys + count;

	if (keys[half - 1] <= keys[half])
		return;
	memcpy(spare, keys, half * sizeof(*keys));
	while (left < spare + half && right < end) {
		bool takes_right = *right < *left;

		*keys++ = *(takes_right ? right : left);
		right += takes_right;
		left += !takes_right;
	}
	memcpy(keys, left, (spare + half - left) * sizeof(*keys));
}

static void sort_few(sort_key *keys, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		sort_key key = keys[i];
		size_t place = i;

		for (; place && keys[place - 1] > key; place--)
			keys[place] = keys[place - 1];
		keys[place] = key;
	}
}

struct sort_range {
	sort_key *keys, *spare; /* the second has room for half as many */
	size_t count, threads;
};

static void sort_range(struct sort_range range);

/* NOLINTNEXTLINE(misc-no-recursion): each level halves the range. */
static void sort_half(void *halves, size_t index)
{
	sort_range(((struct sort_range *)halves)[index]);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void sort_range(struct sort_range range)
{
	size_t half = range.count / 2;
	struct sort_range halves[] = {
		{ range.keys, range.spare, half, range.threads / 2 },
		{ range.keys + half, range.spare + half / 2, range.count - half,
		  range.threads / 2 },
	};

	if (range.count <= FEW_KEYS) {
		sort_few(range.keys, range.count);
		return;
	}
	if (range.threads > 1 && half >= KEYS_FOR_A_THREAD) {
		parallel_for(ARRAY_LEN(halves), 1, sort_half, halves);
	} else {
		sort_range(halves[0]);
		sort_range(halves[1]);
	}
	merge(range.keys, half, range.count, range.spare);
}

void sort_keys(sort_key *keys, size_t count)
{
	if (count <= FEW_KEYS) {
		sort_few(keys, count);
		return;
	}

	sort_key *spare = xreallocarray(NULL, count / 2, sizeof(*spare));

	sort_range((struct sort_range){ keys, spare, count,
					count > KEYS_FOR_A_THREAD ? parallel_width() : 1 });
	free(spare);
}
