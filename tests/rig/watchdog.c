#include "watchdog.h"
#include "base/base.h"
#include "common/fail.h"
#include "streams.h"
#include <pthread.h>

enum { PERIOD_MS = 100 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(cudaEvent_t) pending;

static void *watch(UNUSED void *unused)
{
	for (;;) {
		size_t kept = 0;

		sleep_ns(PERIOD_MS * NS_PER_MS);
		pthread_mutex_lock(&lock);
		vec_for_each (event, &pending) {
			if (cudaEventQuery(*event) == cudaErrorNotReady)
				pending.items[kept++] = *event;
			else
				CUDA(cudaEventDestroy(*event));
		}
		pending.len = kept;
		pthread_mutex_unlock(&lock);
	}
	return NULL;
}

void watchdog_start(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, watch, NULL))
		die("cannot start the watchdog's thread");
	pthread_setname_np(thread, "pt_nccl_watchdg");
}

void watchdog_watch(cudaStream_t stream)
{
	cudaEvent_t event;

	CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
	CUDA(cudaEventRecord(event, stream));
	pthread_mutex_lock(&lock);
	*vec_push(&pending) = event;
	pthread_mutex_unlock(&lock);
}
