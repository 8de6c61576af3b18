/* A rank's end and its last calls, in words. */
#pragma once
#include "base/text.h"
#include "model/history.h"

/* "SIGSEGV" */
struct label signal_label(int number);
/* "SIGTERM from slurmstepd (pid 811)" */
struct phrase signal_phrase(const struct sent_signal *signal);
/* Follows the rank's name: "crashed with SIGSEGV in libc.so.6", "exited with status 1". */
struct phrase ending_phrase(const struct ending *end);
/* "AllReduce #4,112 of mesh_tp, float32[65536]" */
struct phrase last_call_phrase(const struct last_call *call);
/* "12.1 calls a second over the 4 min 50 s before"; "" if too few were seen to say. */
struct phrase pace_phrase(const struct rank_progress *progress);
