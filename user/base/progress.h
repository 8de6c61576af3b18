/*
 * A line on standard error that says what a long wait is for, redrawn in place. It appears only on
 * a terminal, and only after a second. None of these functions blocks: what the terminal does not
 * take at once is dropped.
 */
#pragma once
#include "base/base.h"

/*
 * Each begins a phase, which ends the one before. `what` must be static text. The line has the time
 * spent and, unless that is 0, `limit_ns`.
 */
void progress_wait(const char *what, uint64_t limit_ns);
/* The line has the bytes read, and stays away until there are some: a pipe's writer may prompt. */
void progress_read(void);
void progress_add_bytes(size_t count);

/* Erases the line. It must come before anything is written to standard output. */
void progress_end(void);

/*
 * Around a write to standard error: erases the line, and keeps it away meanwhile. The first gives
 * what to write before anything else, which is "" unless the terminal did not take the erasing.
 */
const char *progress_hide(void);
void progress_unhide(void);
