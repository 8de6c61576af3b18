/* Lengths of time as people type them: 500ms, 10s, 1m30s. */
#pragma once
#include "base/text.h"

#define NS_PER_MINUTE (60 * NS_PER_SEC)
#define NS_PER_HOUR (60 * NS_PER_MINUTE)
#define NS_PER_DAY (24 * NS_PER_HOUR)

#define DURATION_UNITS "ms, s, m, h and d"

/* In nanoseconds, or NAN if it is none. A number without a unit counts `bare_ns` each. */
double duration_parse(const char *text, uint64_t bare_ns);
/* In the largest unit that divides it, so that duration_parse() reads it back. */
struct label duration_text(uint64_t ns);
