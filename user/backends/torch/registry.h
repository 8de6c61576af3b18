/* PyTorch's registry: a std::map from each group's name to a weak pointer to it. */
#pragma once
#include "backends/torch/remote.h"

/* The addresses of its pairs. False if it has more than `most`, or changed while it was read. */
bool registry_read(struct remote *remote, size_t most, pointer_list *pairs);
/* How many groups it says that it has. */
uint64_t registry_length(struct remote *remote);
/*
 * For a stripped library: looks among its variables for such a map, and sets the symbol. An empty
 * one looks like any other, and is not found.
 */
bool registry_search(struct remote *remote);
