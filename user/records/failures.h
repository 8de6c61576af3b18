/* Recognising the error lines of fan-out tools. */
#pragma once
#include "records/input.h"

/* If the line says that a host failed, fills in new strings and returns true. */
bool failure_parse(const char *line, struct failed_host *failure);

/*
 * Where a fan-out tool says that a line is from: the "n3" of "n3: ..." or the pod of kubectl's
 * prefix. Gives its length, which is 0 if the first `length` bytes of the line name none.
 */
size_t line_origin(const char *line, size_t length, const char **origin);
