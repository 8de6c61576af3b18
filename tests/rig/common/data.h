/* Data types, and test data whose sums are exact in any order. */
#pragma once
#include <nccl.h>
#include <stdbool.h>
#include <stddef.h>

enum type { FLOAT32, INT32, FLOAT64, INT64, INT8, UINT8, BFLOAT16, TYPES };

extern const char *const type_names[TYPES + 1];
extern const struct type_facts {
	ncclDataType_t nccl;
	size_t size;
	const char *in_kernel_name;
	enum type same_size; /* itself if there is no other */
} type_facts[TYPES];

/* The sum of what `ranks` ranks, from `first_rank` on, put in. `salt` varies it. */
struct pattern {
	enum type type;
	int first_rank, ranks;
	long salt;
};

void data_fill(void *buffer, size_t count, struct pattern pattern);
bool data_matches(const void *buffer, size_t count, struct pattern pattern);
void data_add(enum type type, void *sum, const void *a, const void *b, size_t bytes);
