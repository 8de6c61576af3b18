/* Settings that differ between the ranks of a job, and the hangs that they explain. */
#pragma once
#include "analysis/hang/parties.h"

/* Two ranks that disagree, and the enum setting_effect bits that could make them. */
struct dispute {
	const struct seen_process *a, *b;
	unsigned effects;
};

typedef VEC(struct dispute) dispute_list;

/* Concludes a mismatch if some setting with such an effect differs within every pair. */
bool blame_setting(struct verdict *verdict, const struct communicator *comm,
		   const dispute_list *disputes);

/* Adds every difference among these to the verdict. */
void list_differences(struct verdict *verdict, const party_list *parties);
/* Whether it has several values among those that it is known for. */
bool setting_differs(const party_list *parties, enum setting setting);
/* For ranks that all wait in NCCL: names candidates, if a variable that decides connections
 * differs.
 */
bool suspect_unlike_variable(struct verdict *verdict, const party_list *parties);
