/*
 * Ends the run of `attach`: at its deadline, on a signal, or when its target has gone. It has a
 * thread of its own, so the probes come out on time even while the output is blocked.
 */
#pragma once
#include "trace/tracer.h"
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

struct stopper {
	/* The caller's to set. */
	const struct target *target;
	bool has_command; /* the target is a command of ours, whose orphans are not waited for */
	/* Since when a write of the result has been under way, or 0. Its writer keeps this. */
	_Atomic uint64_t writing_ns;

	struct task *task;
	sigset_t signals;
	/* The signals, the caller's requests, and then each named process that still runs. */
	VEC(struct pollfd) waits;
	int request_fd;
	atomic_bool closing;
	pthread_mutex_t lock; /* of the rest */
	pthread_cond_t changed;
	struct tracer *tracer;
	uint64_t deadline_ns;
	bool has_stopped;
	struct reading last;
};

/* Before any other thread is started, since it blocks SIGINT and SIGTERM. False after saying why.
 */
bool stopper_open(struct stopper *stopper);
void stopper_begin(struct stopper *stopper, struct tracer *tracer, uint64_t deadline_ns);
/* Ends the run now. */
void stopper_request(struct stopper *stopper);
/* Takes a reading at that time and returns true, or gives the run's last reading if that comes
 * first. */
bool stopper_read(struct stopper *stopper, uint64_t time_ns, struct reading *reading);
/* Waits until the probes are out. From then on, a signal ends the program. */
void stopper_close(struct stopper *stopper);
