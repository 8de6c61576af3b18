/*
 * NCCL clears some 40 MB for each communicator and touches little of it again. The executable
 * defines memset(), so NCCL's calls come here. With --sparse, whole pages are cleared by giving
 * them back to the kernel, so that hundreds of communicators fit in memory.
 */
#undef _FORTIFY_SOURCE
#include "common/options.h"
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LEAST_BYTES = 64 << 10 };

/* glibc's memset() under its other name, in a form that the compiler cannot turn into ours. */
void *libc_memset(void *to, int value, size_t bytes, size_t room) __asm__("__memset_chk");

static bool give_back(char *pages, size_t bytes)
{
	int saved = errno;
	/* The first is for shared memory. EINVAL means anonymous memory, which the second clears.
	 */
	bool cleared = !madvise(pages, bytes, MADV_REMOVE) ||
		       (errno == EINVAL && !madvise(pages, bytes, MADV_DONTNEED));

	errno = saved;
	return cleared;
}

void *memset(void *to, int value, size_t bytes)
{
	if (options.sparse && !value && bytes >= LEAST_BYTES) {
		size_t page = sysconf(_SC_PAGESIZE);
		size_t head = -(uintptr_t)to % page, tail = (bytes - head) % page;

		if (give_back((char *)to + head, bytes - head - tail)) {
			libc_memset((char *)to + bytes - tail, 0, tail, tail);
			bytes = head;
		}
	}
	return libc_memset(to, value, bytes, bytes);
}
