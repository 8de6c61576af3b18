/*
 * Each file is analysed once, however many processes map it, and once more for each set of debug
 * files that is found for it. So one container's debug files never serve another's process.
 * Any thread may call these. Images live as long as the program.
 */
#pragma once
#include "elf/image.h"
#include <sys/stat.h>

/* The image of a file that needs no debug file; NULL if it may need one, or is not known yet. */
const struct image *image_cache_find(const struct stat *file);
/* Whether some thread is analysing a file now; and whether one has ever begun on this file. */
bool image_cache_is_busy(void);
bool image_cache_has_met(const struct stat *file);
/*
 * Analyses the file, unless that has been done or is being done. An image without a library is of
 * no interest, or has in no_edges why it could not be analysed. Returns 0, or the -errno of a
 * shortage, for which it is worth asking again.
 */
int image_cache_analyze(const struct stat *file, const struct image_request *request,
			const struct image **image);
