/* Keeps NCCL's set-up from spinning on cores that its peers need. */
#pragma once
#include <stdbool.h>

/* True from the making of communicators until their first calls, which connect, have returned. */
extern _Atomic bool waits_connecting;
/* While set, poll() waits as long as NCCL asks: hundreds of idle threads would keep a CPU busy. */
extern _Atomic bool waits_patient;
