/* Medians and other quantiles, in a time that grows only as the number of values does. */
#pragma once
#include "base/base.h"

/* The value that sorting would put at this place. Reorders the values. */
double select_value(double *values, size_t count, size_t place);
