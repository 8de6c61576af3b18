#include "common/data.h"
#include "base/base.h"
#include <string.h>

/* Patterns repeat after this many elements: a prime, so that a misplaced chunk shows. */
enum { PERIOD = 61 };

const char *const type_names[] = { "float32", "int32", "float64",  "int64",
				   "int8",    "uint8", "bfloat16", NULL };

const struct type_facts type_facts[] = {
	[FLOAT32] = { ncclFloat32, 4, "_f32_", INT32 },
	[INT32] = { ncclInt32, 4, "_u32_", FLOAT32 },
	[FLOAT64] = { ncclFloat64, 8, "_f64_", INT64 },
	[INT64] = { ncclInt64, 8, "_u64_", FLOAT64 },
	[INT8] = { ncclInt8, 1, "_u8_", UINT8 },
	[UINT8] = { ncclUint8, 1, "_u8_", INT8 },
	[BFLOAT16] = { ncclBfloat16, 2, "_bf16_", BFLOAT16 },
};

union float_bits {
	float value;
	uint32_t bits;
};

static uint16_t to_bfloat16(float value)
{
	return (union float_bits){ .value = value }.bits >> 16;
}

static float from_bfloat16(uint16_t half)
{
	return (union float_bits){ .bits = (uint32_t)half << 16 }.value;
}

static void store(enum type type, void *buffer, size_t index, unsigned value)
{
	if (type == FLOAT32)
		((float *)buffer)[index] = value;
	else if (type == FLOAT64)
		((double *)buffer)[index] = value;
	else if (type == BFLOAT16)
		((uint16_t *)buffer)[index] = to_bfloat16(value);
	else /* little-endian, and wrapping like the sums */
		memcpy((char *)buffer + index * type_facts[type].size, &(uint64_t){ value },
		       type_facts[type].size);
}

void data_fill(void *buffer, size_t count, struct pattern pattern)
{
	size_t size = type_facts[pattern.type].size, filled = MIN(count, PERIOD);
	unsigned limit = pattern.type == BFLOAT16 ? 4 : PERIOD; /* bfloat16 is exact up to 256 */

	for (size_t i = 0; i < filled; i++) {
		unsigned sum = 0;
		for (int rank = pattern.first_rank; rank < pattern.first_rank + pattern.ranks;
		     rank++)
			sum += 1 + (i + pattern.salt + 7 * rank) % PERIOD % limit;
		store(pattern.type, buffer, i, sum);
	}
	for (; filled < count; filled *= 2)
		memcpy((char *)buffer + filled * size, buffer, MIN(filled, count - filled) * size);
}

bool data_matches(const void *buffer, size_t count, struct pattern pattern)
{
	size_t size = type_facts[pattern.type].size, head = MIN(count, PERIOD);
	uint64_t expected[PERIOD];

	data_fill(expected, head, pattern);
	return !memcmp(buffer, expected, head * size) &&
	       !memcmp((const char *)buffer + head * size, buffer, (count - head) * size);
}

#define ADD(element)                                         \
	for (size_t i = 0; i < bytes / sizeof(element); i++) \
	((element *)sum)[i] = ((const element *)a)[i] + ((const element *)b)[i]

void data_add(enum type type, void *sum, const void *a, const void *b, size_t bytes)
{
	if (type == FLOAT32)
		ADD(float);
	else if (type == FLOAT64)
		ADD(double);
	else if (type == INT32)
		ADD(uint32_t);
	else if (type == INT64)
		ADD(uint64_t);
	else if (type != BFLOAT16)
		ADD(uint8_t);
	else
		for (size_t i = 0; i < bytes / 2; i++)
			((uint16_t *)sum)[i] = to_bfloat16(from_bfloat16(((const uint16_t *)a)[i]) +
							   from_bfloat16(((const uint16_t *)b)[i]));
}
