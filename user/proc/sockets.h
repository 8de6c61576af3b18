/* The addresses of a process's sockets, from the kernel's tables of its own network namespace. */
#pragma once
#include "base/base.h"
#include <sys/types.h>

/* "TCP 10.0.0.1:40312 -> 10.0.0.2:29500", as a new string; or NULL. No socket is touched. */
char *socket_describe(pid_t pid, uint64_t inode);
