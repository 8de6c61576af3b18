/* Changes what one loaded library calls, and leaves the rest of the process alone. */
#pragma once

/* Points the library's import of this function, if it has one, at `to`. */
void import_redirect(void *handle, const char *name, void *to);
