/* Incidents, as the files of many hosts give them. These point into the fleet. */
#pragma once
#include "model/fleet.h"

/* One host's part of an incident: what all its files say. */
struct host_incident {
	const char *host;
	const struct recording *latest;
	const struct recording *with_ranks; /* the latest that is whole, or else that has most */
	struct run *snapshot;		    /* the best of its snapshots, or NULL */
	uint64_t snapshot_ns;		    /* when the first of them was taken, or 0 */
	uint64_t began_ns;		    /* when its ranks stood still, or the first one ended */
	uint64_t resumed_ns;		    /* or 0 */
	bool is_cut;			    /* one of its files is */
	struct host_incident *leader;	    /* in a union-find forest of jobs; NULL at a root */
};

struct incident {
	VEC(const struct host_incident *) parts;
	uint64_t began_ns, until_ns;
	bool has_resumed;
};

struct incident_set {
	VEC(struct host_incident) parts;
	VEC(struct incident) incidents; /* the latest first */
};

void incidents_join(struct incident_set *set, const struct fleet *fleet);
void incidents_free(struct incident_set *set);
/* A merged fleet that borrows the incident's snapshots. Free only its `runs`. */
struct fleet incident_snapshots(const struct incident *incident, const struct fleet *whole);

/* How far a host's clock may be off. */
uint64_t clock_error_ns(const struct host_incident *part);
