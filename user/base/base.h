/* What nearly every file needs: allocation, growable arrays, the clock and exit statuses. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>

enum { EXIT_OK = 0, EXIT_ERROR = 1, EXIT_USAGE = 2, EXIT_FAULT = 3 };

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define UNUSED __attribute__((unused))
/*
 * For hot functions whose arguments are literals. One that only prefetches needs it too: GCC would
 * drop its calls as having no effect.
 */
#define ALWAYS_INLINE inline __attribute__((always_inline))
/* -1, 0 or 1, for qsort() and bsearch(). */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SEC UINT64_C(1000000000)

/*
 * When memory runs out these try again for two seconds, and then end the program. So bound every
 * size that comes from outside.
 */
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF(1) __attribute__((returns_nonnull));
/* For other allocators: pauses as those do after failed try number `tries`, counted from 1. */
void wait_for_memory(int tries);

/* A growable array; all zeros is an empty one. Pushing may move the items. */
#define VEC(type)                                                     \
	struct {                                                      \
		type *items; /* NOLINT(bugprone-macro-parentheses) */ \
		size_t len, capacity;                                 \
	}

/* Appends a zeroed item and gives its address. */
#define vec_push(vec)                                                                   \
	((typeof((vec)->items))vec_append(&(vec)->items, &(vec)->len, &(vec)->capacity, \
					  sizeof(*(vec)->items)))
#define vec_for_each(item, vec)                            \
	for (typeof(*(vec)->items) *(item) = (vec)->items; \
	     (item) && (item) < (vec)->items + (vec)->len; (item)++)
/* Makes room for exactly this many in all, unless there is room. */
#define vec_reserve(vec, count)                                                                 \
	((count) > (vec)->capacity                                                              \
		 ? (void)((vec)->items = xreallocarray((vec)->items, (vec)->capacity = (count), \
						       sizeof(*(vec)->items)))                  \
		 : (void)0)
/* Gives back the room that is not in use. */
#define vec_trim(vec)                                                                              \
	((vec)->len && (vec)->len < (vec)->capacity                                                \
		 ? (void)((vec)->items = xreallocarray((vec)->items, (vec)->capacity = (vec)->len, \
						       sizeof(*(vec)->items)))                     \
		 : (void)0)
/* Removes an item by moving the last one into its place. */
#define vec_swap_remove(vec, index) ((vec)->items[index] = (vec)->items[--(vec)->len])
/* The same for the last item that equals the value, if there is one. */
#define vec_remove(vec, value)                              \
	do {                                                \
		for (size_t at_ = (vec)->len; at_--;) {     \
			if ((vec)->items[at_] == (value)) { \
				vec_swap_remove(vec, at_);  \
				break;                      \
			}                                   \
		}                                           \
	} while (0)
#define vec_sort(vec, compare) \
	((vec)->items ? qsort((vec)->items, (vec)->len, sizeof(*(vec)->items), compare) : (void)0)
/* Of neighbours that compare equal, keeps the first. */
#define vec_unique(vec, compare) \
	((vec)->len = array_unique((vec)->items, (vec)->len, sizeof(*(vec)->items), compare))
/* The item of a sorted array that compares equal to *key, or NULL. */
#define vec_search(vec, key, compare)                                                  \
	((typeof((vec)->items))((vec)->items ? bsearch(key, (vec)->items, (vec)->len,  \
						       sizeof(*(vec)->items), compare) \
					     : NULL))
#define vec_free(vec) (free((vec)->items), (vec)->items = NULL, (vec)->len = (vec)->capacity = 0)

void *vec_append(void *items, size_t *len, size_t *capacity, size_t item_size)
	__attribute__((returns_nonnull));

size_t array_unique(void *items, size_t count, size_t item_size,
		    int (*compare)(const void *, const void *));
int compare_ints(const void *a, const void *b);
int compare_u64(const void *a, const void *b);

/* Spreads a number over 64 bits, the same way on every host (the SplitMix64 function). */
static inline uint64_t scramble(uint64_t value)
{
	value += UINT64_C(0x9e3779b97f4a7c15);
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

/* Mixes text, and its end, into such a number. */
static inline uint64_t scramble_text(uint64_t hash, const char *text)
{
	do
		hash = scramble(hash ^ (unsigned char)*text);
	while (*text++);
	return hash;
}

/* A number that no other host or run has. */
uint64_t random_id(void);

/* CLOCK_MONOTONIC, which is also the BPF programs' clock. */
uint64_t now_ns(void);
uint64_t wall_ns(void);
/* The CPU time of the calling thread. */
uint64_t cpu_ns(void);
void sleep_ns(uint64_t duration);

/*
 * Whatever can block calls may_block(). A thread that holds the tracer's lock sets the flag, and
 * a build with CHECK_BLOCKING, as the sanitized ones are, then aborts.
 */
extern _Thread_local bool blocking_forbidden;

static inline void may_block(void)
{
#ifdef CHECK_BLOCKING
	if (blocking_forbidden)
		abort();
#endif
}

/* Whether this -errno tells of a shortage that may pass: of memory, descriptors or threads. */
bool is_shortage(int error);

/* This node's name: $NCCLBPF_HOST, or else the host name. It is cleaned, and at most 64 bytes. */
const char *host_name(void);
