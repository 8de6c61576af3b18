/* The shape of a call's input, as text: "float32[16, 1024]". Each gives a new string, or NULL. */
#pragma once
#include "backends/torch/remote.h"

enum { MAX_DIMENSIONS = 8 };

/* `type` is a c10::ScalarType. `others` is how many more inputs the call has. */
char *shape_text(unsigned type, const int64_t *sizes, size_t dimensions, size_t others);
/* Of a c10::TensorImpl. */
char *tensor_shape(struct remote *remote, uint64_t address, size_t others);
