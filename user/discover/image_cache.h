/* Each file is analysed once, however many processes map it. Safe to call from any thread. */
#pragma once
#include "image/image.h"
#include <sys/stat.h>

/*
 * What is known of the file: NULL if nothing yet. A file of no interest has LIBRARY_NONE, with
 * the cause in no_edges if it could not be analysed. Images live as long as the program.
 */
const struct image *image_cache_find(const struct stat *file);

/* Analyses the file, unless another thread has or does so meanwhile. Never NULL. */
const struct image *image_cache_analyze(const struct stat *file,
					const struct image_request *request);
