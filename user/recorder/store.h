/*
 * The recorder's folder. Files are handed to a thread of its own, so storage that stalls holds up
 * nothing else. A file appears under its name only once it is whole and on disk.
 */
#pragma once
#include "base/base.h"

struct store_limits {
	uint64_t bytes; /* of this host's files together */
	uint64_t age_ns;
};

/* What a file's name is made of. All are numbers, so that no text of a job's can pick a path. */
struct file_name {
	uint64_t wall_ns; /* when its incident was opened */
	uint32_t owner;	  /* a hash of what the job cannot forge: its cgroup's name, or its user */
	uint32_t job;
	uint64_t incident;
	uint32_t snapshot; /* counts from 1; 0 for the incident's state, which is replaced */
};

struct store;

/* NULL, after saying why, if the folder cannot be written. One that is only slow is accepted. */
struct store *store_open(const char *path, struct store_limits limits);
/* Takes the text over, and gives a ticket. It never blocks on storage. */
uint64_t store_put(struct store *store, struct file_name name, char *text, size_t size);
/* Whether the file with this ticket, and all before it, have been tried by the deadline. */
bool store_wait(struct store *store, uint64_t ticket, uint64_t deadline_ns);
/* How many files have failed to be written, or have waited for long, and still wait. */
size_t store_backlog(struct store *store);
/* This host's folder. */
const char *store_folder(const struct store *store);
/* Waits a few seconds for what is queued. False, after saying so, if some was not written. */
bool store_close(struct store *store);
