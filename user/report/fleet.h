/* The output of `attach -j` from many nodes, as it was read. docs/fleet.md has the records. */
#pragma once
#include "input/input.h"
#include "model/findings.h"

/* What every record of a run has. */
struct part {
	const struct node *node;
	uint32_t number; /* in its run */
	enum { PART_TOTALS, PART_PACE, PART_WITNESS, PART_VERDICT, PART_NOTE } type;
	uint64_t library; /* of totals and paces: the "of" that they share with their library */
	pid_t pid;	  /* 0 if it has none, or until fleet_choose() has found its library */
	bool chosen;	  /* by fleet_choose() */
	const struct job *job; /* of totals and paces, once it has */
};

struct totals_part {
	struct part part;
	struct row row;
	char buckets[]; /* packed */
};

struct pace_part {
	struct part part;
	struct pace pace;
	struct episode episodes[];
};

struct witness_part {
	struct part part;
	uint64_t comm;
	uint8_t function;
	int rank;
	size_t run_count;
	struct run runs[];
};

struct verdict_part {
	struct part part;
	struct finding finding; /* its culprits get their host from the node */
	char verdict[];
};

struct note_part {
	struct part part;
	char text[];
};

/* One run of `attach`. */
struct node {
	uint64_t run;
	char *host;
	/* From its first record; 0 if that was lost. */
	uint64_t promised, elapsed_ns, end_ns;
	VEC(struct part *) parts;
	size_t process_count;
	bool complete;
	bool superseded; /* by another run that traced one of its processes */
	bool used;	 /* it has something of the chosen job, and is not superseded */
};

struct fleet {
	VEC(struct node *) nodes;
	void *nodes_by_run;	     /* a tsearch() tree */
	VEC(char *) counting_hosts;  /* that printed counters; with repeats */
	VEC(struct image *) images;  /* with only what figures need: a name and the sites' roles */
	uint64_t snapshots, reports; /* records that other commands printed */

	/* The parts that fleet_choose() chose, by host. */
	VEC(struct totals_part *) totals;
	VEC(struct pace_part *) paces;
	VEC(struct witness_part *) witnesses;
	VEC(struct verdict_part *) verdicts;
	VEC(struct note_part *) notes;
};

/* An input that adds what it reads to the fleet. */
struct input fleet_input(struct fleet *fleet);

/*
 * Once all is read: drops repeated records and runs, ties each part to its process, and chooses
 * those of `job`, or with NULL all. Leaves the nodes in the order of their hosts.
 */
void fleet_choose(struct fleet *fleet, const char *job);

void part_free(struct part *part);
void fleet_free(struct fleet *fleet);
