/* Recognising the error lines of fan-out tools. */
#pragma once
#include "input/input.h"

/* If the line says that a host failed, fills in new strings and returns true. */
bool failure_parse(const char *line, struct failed_host *failure);
