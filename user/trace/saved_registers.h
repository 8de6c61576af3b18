/* All the registers of blocked threads, which only BPF can read without stopping them. */
#pragma once
#include "proc/thread_copy.h"

typedef VEC(struct saved_registers) saved_registers_list;

/* Appends those of each thread. The first call loads a program, which stays. 0 or -errno. */
int saved_registers_read(pid_t pid, saved_registers_list *threads);
/* Whether a call has loaded it, so that further ones are cheap. */
bool saved_registers_are_loaded(void);
