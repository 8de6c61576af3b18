/* Recognising the error lines of fan-out tools. */
#pragma once
#include "records/input.h"

/* If the line says that hosts failed, appends each of them and returns true. */
bool failures_parse(const char *line, failure_list *failures);

/*
 * Where a fan-out tool says that a line is from: the "n3" of "n3: ..." or the pod of kubectl's
 * prefix. Gives its length, which is 0 if the first `length` bytes of the line name none.
 */
size_t line_origin(const char *line, size_t length, const char **origin);
