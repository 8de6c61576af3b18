/* Sets of the items of one array. Each item has a `leader` of its own type, NULL at a set's root.
 */
#pragma once
#include "base/base.h"

/* The root of the item's set, which is the set's first item in the array. */
#define leader_of(item)                                                         \
	({                                                                      \
		typeof(item) root_ = (item);                                    \
		for (; root_->leader; root_ = root_->leader)                    \
			root_->leader = root_->leader->leader ?: root_->leader; \
		root_;                                                          \
	})

/* `a` may be a void pointer, as a hash map gives it. */
#define unite(a, b)                                                                      \
	do {                                                                             \
		typeof(b) given_ = (a), one_ = leader_of(given_), other_ = leader_of(b); \
		if (one_ != other_)                                                      \
			MAX(one_, other_)->leader = MIN(one_, other_);                   \
	} while (0)
