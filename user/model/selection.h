/* The counters that -e has chosen. */
#pragma once
#include "model/row_type.h"

/* All zeros chooses every counter. */
struct selection {
	VEC(const struct counter *) named;
};

/* Chooses the counters that match a name or a glob. False if none does. */
bool selection_add(struct selection *selection, const char *pattern);
bool selection_has(const struct selection *selection, const struct counter *counter);
/* The counter's name that is most like what was typed. */
const char *nearest_counter_name(const char *typed);
