/*
 * glibc holds its allocator's locks across fork(), and clang 14's ASan does not. A sandbox that is
 * forked while another thread allocates would wait for good. These are the runtime's own functions.
 */
#include <pthread.h>

void lock_allocator(void) __asm__("_ZN6__asan18asan_mz_force_lockEv");
void unlock_allocator(void) __asm__("_ZN6__asan20asan_mz_force_unlockEv");
void lock_stack_depot(void) __asm__("_ZN11__sanitizer17StackDepotLockAllEv");
void unlock_stack_depot(void) __asm__("_ZN11__sanitizer19StackDepotUnlockAllEv");

__attribute__((constructor)) static void hold_locks_across_fork(void)
{
	/* The last to be named is locked first. */
	pthread_atfork(lock_stack_depot, unlock_stack_depot, unlock_stack_depot);
	pthread_atfork(lock_allocator, unlock_allocator, unlock_allocator);
}
