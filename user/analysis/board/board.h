/* What `top` shows, worked out from readings: an entry for each rank, and the findings. */
#pragma once
#include "analysis/findings.h"
#include "model/nccl_rows.h"

/* Findings and notes are judged over this long, since one refresh holds too little evidence. */
#define JUDGED_NS (10 * NS_PER_SEC)

/* From the least to the most alarming. */
enum status {
	STATUS_FINE,
	STATUS_ENDED,
	STATUS_STARVED,
	STATUS_PAUSED,
	STATUS_SLOW_LINK,
	STATUS_CANDIDATE, /* for being a straggler */
	STATUS_STRAGGLER,
	STATUS_STUCK,
	STATUS_MISMATCH,
};

/* One GPU of a process with NCCL, or another library whose threads have states. */
struct board_entry {
	const struct row *library; /* in the latest reading */
	int gpu, rank; /* -1 if not known; the rank is the trainer's, else its job rank */
	/* Its job's id. Without one, "pid 811" by the job's lowest, or "" if it has no ranks. */
	char job[96];
	bool has_job_id;
	enum status status;
	/* What happened in the last refresh. */
	VEC(const struct row *) rows;
	struct row threads, calls, peers; /* sums of them, by kind */
	size_t thread_count;
	const struct row *most_starved; /* of its threads; NULL if it has none */
};

struct board {
	struct reading latest;
	struct reading change; /* since the refresh before */
	struct reading judged; /* since JUDGED_NS ago */
	VEC(struct reading) past;
	VEC(struct board_entry) entries;
	size_t job_count; /* that the entries have */
	finding_list findings;
	bool had_entries; /* at any time */
};

/* Takes over the reading. */
void board_update(struct board *board, struct reading *reading);
void board_free(struct board *board);

/* As a culprit or as a candidate. */
bool entry_is_named(const struct board_entry *entry, const struct finding *finding);
bool proxy_is_stuck(const struct row *row);
