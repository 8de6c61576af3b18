/* Which lines the text leaves out, because they would say nothing. -x and -j leave out none. */
#pragma once
#include "model/figures.h"

/* Drops those figures, unless -e has named the counters. */
void omit_empty_figures(struct figures *figures);

/* Whether these are proxies that were seen to sleep throughout, as in a job within one node. */
bool has_no_network_work(const struct row *row);
