#include "backends/torch/shape.h"
#include "base/text.h"
#include <stdio.h>

enum { TENSOR_SIZE = 256, INLINE_DIMENSIONS = 5, MAX_TYPE = 127 };

static const char *const type_names[] = {
	"uint8",
	"int8",
	"int16",
	"int32",
	"int64",
	"float16",
	"float32",
	"float64",
	"complex32",
	"complex64",
	"complex128",
	"bool",
	[15] = "bfloat16",
	[23] = "float8_e5m2",
	"float8_e4m3fn",
	"float8_e5m2fnuz",
	"float8_e4m3fnuz",
	"uint16",
	"uint32",
	"uint64",
	[44] = "float8_e8m0fnu",
	"float4_e2m1fn_x2",
};

char *shape_text(unsigned type, const int64_t *sizes, size_t dimensions, size_t others)
{
	const char *name = type < ARRAY_LEN(type_names) ? type_names[type] : NULL;
	char list[MAX_DIMENSIONS * sizeof(", 9223372036854775807")] = "";
	size_t used = 0;

	if (dimensions > MAX_DIMENSIONS)
		return NULL;
	for (size_t i = 0; i < dimensions; i++) {
		if (sizes[i] < 0)
			return NULL;
		used += snprintf(list + used, sizeof(list) - used, "%s%ld", i ? ", " : "",
				 sizes[i]);
	}
	return xasprintf("%s[%s]%s", name ?: "", list,
			 others ? text_label(" and %zu more", others).text : "");
}

struct tensor_read {
	struct remote *remote;
	struct object tensor;
	int64_t sizes[MAX_DIMENSIONS];
	size_t dimensions;
};

/* The number of dimensions comes first, and then the sizes, or with many a pointer to them. */
static bool check_tensor(void *data)
{
	struct tensor_read *read = data;
	struct remote *remote = read->remote;
	size_t at = offset_of(remote, TORCH_TENSOR_SIZES) + sizeof(uint64_t);
	uint64_t elements = 1;

	read->dimensions = member(remote, &read->tensor, TORCH_TENSOR_SIZES);
	if (read->dimensions > MAX_DIMENSIONS || !has_field(remote, TORCH_TENSOR_SIZES) ||
	    !has_field(remote, TORCH_TENSOR_TYPE))
		return false;
	for (size_t i = 0; i < read->dimensions; i++) {
		read->sizes[i] = read->dimensions <= INLINE_DIMENSIONS
					 ? object_word(&read->tensor, at + i * sizeof(uint64_t))
					 : remote_word(remote, object_word(&read->tensor, at) +
								       i * sizeof(uint64_t));
		elements *= read->sizes[i];
	}
	return elements && elements == member(remote, &read->tensor, TORCH_TENSOR_ELEMENTS) &&
	       member(remote, &read->tensor, TORCH_TENSOR_TYPE) <= MAX_TYPE;
}

char *tensor_shape(struct remote *remote, uint64_t address, size_t others)
{
	struct tensor_read read = { .remote = remote };

	if (!is_counted(remote, address) ||
	    !object_read(remote, address, TENSOR_SIZE, &read.tensor) ||
	    !layout_prove(&remote->layout, PART_TENSOR, check_tensor, &read))
		return NULL;
	return shape_text(member(remote, &read.tensor, TORCH_TENSOR_TYPE), read.sizes,
			  read.dimensions, others);
}
