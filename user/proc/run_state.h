/* What the kernel says that a process and its threads are doing. */
#pragma once
#include "model/process_state.h"

struct thread_status thread_status_read(pid_t pid, pid_t tid);
void thread_statuses_read(pid_t pid, thread_status_list *statuses);
enum run_state run_state_read(pid_t pid);
