/* The rig's one piece of machine code, for aarch64. The linker puts it in place of the x86 one. */
#include "common/fail.h"
#include "cuda/library.h"
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void redirect(const struct library *library, const char *name,
	      void *to) __asm__("__wrap_library_redirect");

void redirect(const struct library *library, const char *name, void *to)
{
	const struct {
		uint32_t code[2];
		void *to;
	} jump = { { 0x58000050, 0xd61f0200 }, to }; /* ldr x16, to; br x16 */

	vec_for_each (symbol, &library->symbols) {
		if (strcmp(symbol->name, name) != 0 || symbol->size < sizeof(jump))
			continue;
		char *at = (char *)(library->base + symbol->offset), *end = at + sizeof(jump);
		char *page = at - (uintptr_t)at % getpagesize();

		if (mprotect(page, end - page, PROT_READ | PROT_WRITE | PROT_EXEC))
			die("mprotect: %m");
		memcpy(at, &jump, sizeof(jump));
		__builtin___clear_cache(at, end);
		mprotect(page, end - page, PROT_READ | PROT_EXEC);
	}
}
