/* The rig's one response to trouble: say what happened and end the process. */
#pragma once
#include <stdio.h>
#include <unistd.h>

#define die(format, ...) \
	(fprintf(stderr, "rig[%d]: " format "\n", getpid(), ##__VA_ARGS__), _exit(1))
