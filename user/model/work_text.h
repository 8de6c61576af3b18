/* PyTorch's calls, in words. */
#pragma once
#include "model/rank.h"
#include "model/torch_state.h"

/* "all_reduce #4,112 of mesh_tp, float32[65536]" */
struct phrase work_phrase(const struct process_group *group, const struct torch_work *work);
/* ", from train (train.py:107)", or "" if it is not known where the call was made. */
struct phrase work_site_phrase(const struct torch_work *work);
