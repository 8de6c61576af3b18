/* The files in one host's folder: their names, and which must go to make room. It may block. */
#pragma once
#include "model/rank.h"
#include "recorder/store.h"

/* In decimal bytes. Each file counts as at least one block. */
enum { MAX_INCIDENT_BYTES = 1000000 };

/* Without an extension. */
struct phrase file_name_text(const struct file_name *name);

/*
 * Removes what is too old, and what must go for a new file of this size to fit, if `name` is given.
 * False if that is a later snapshot for which its incident has no room.
 */
bool folder_make_room(int folder, const struct store_limits *limits, const struct file_name *name,
		      uint64_t size);
