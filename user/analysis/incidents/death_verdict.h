/* The verdict on an incident that its ranks' ends explain. */
#pragma once
#include "analysis/incidents/deaths.h"

/* For a toll with an abnormal end. `snapshots` has those of the incident, if any. */
struct finding judge_deaths(const struct death_toll *toll, const struct fleet *snapshots);
/* For ranks that exited with status 0 while others still waited for them. */
struct finding judge_leavers(const struct death_toll *toll);
/* Who it is, with the better of its last stack and the one in its host's snapshot. */
struct rank_id death_id(const struct death *death);

void add_line(struct finding *finding, const char *format, ...) PRINTF(2);
