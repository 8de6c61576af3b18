/* The ranks of one job, as the map shows them. */
#pragma once
#include "model/finding.h"
#include "views/html/document.h"

/* From the most telling to the least. A host is shown by the first that one of its ranks has. */
enum map_state {
	MAP_CULPRIT,
	MAP_CANDIDATE,
	MAP_ABSENT,
	MAP_STOPPED,
	MAP_VERY_LATE,
	MAP_LATE,
	MAP_SLIGHTLY_LATE,
	MAP_WAITING,
	MAP_ENDED,
	MAP_UNTOLD,
	MAP_STILL,
	MAP_ON_TIME,
	MAP_MOVING,
	MAP_STATE_COUNT
};

struct map_rank {
	const char *host; /* or NULL */
	int number, gpu;  /* either may be NOT_KNOWN */
	pid_t pid;	  /* or 0 */
	enum map_state state;
	int lateness; /* in percent, or NOT_KNOWN */
	/* What its detail is made from. Any may be NULL. */
	const struct rank_id *named; /* as a finding has it */
	const struct seen_process *seen;
	const struct rank_history *history;
	const struct traced_gpu *traced;
};

/* The detail of one rank, while it is written. */
struct rank_detail;

/* What the number of a line of detail is. Ranks share the words of a line, but not its number. */
enum detail_unit { DETAIL_PLAIN, DETAIL_PERCENT, DETAIL_RANK, DETAIL_KB_PER_SECOND };

struct roster {
	VEC(struct map_rank) ranks;
	struct hashmap by_process, by_number; /* places in `ranks`, from 1 */
	int size;			      /* the ranks that the job should have, or 0 */
	const char *caption;
	/* Adds the lines that matter most first. It is not called for a rank that is left out. */
	void (*describe)(struct rank_detail *detail, const struct map_rank *rank,
			 const void *context);
	const void *context;
};

/* Its address lasts until the next is added. */
struct map_rank *roster_add(struct roster *roster, struct map_rank rank);
/* By its process and GPU, or else by its number. NULL if it is not there. */
struct map_rank *roster_find(const struct roster *roster, const struct rank_id *who);
/* Marks the culprits and candidates, and adds those that sent nothing. */
void roster_mark(struct roster *roster, const struct finding *finding);
/* Writes the section, with the ranks and hosts that are missing too, and frees the roster. */
void roster_finish(struct roster *roster, struct html_document *document,
		   const struct input *input);

/* False if there is no room for the line. Does nothing for a NULL text. */
bool detail_add(struct rank_detail *detail, const char *heading, const char *text,
		enum detail_unit unit, int64_t number);
/* The same for a line without a number, and frees the text. */
bool detail_take(struct rank_detail *detail, const char *heading, char *text);
