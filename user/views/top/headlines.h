/* Findings in one line each, for under the table. They name ranks as its rows do. */
#pragma once
#include "analysis/board/board.h"
#include "views/top/page.h"

/* False if there are none. */
bool write_headlines(struct page *page, const struct board *board);

typedef VEC(const struct board_entry *) entry_list;

/* "rank 2 (pid 811)", or among several jobs "ranks 0-3 (job 8812, pid 811-814)". Of one job. */
struct phrase entries_phrase(const struct board *board, const entry_list *entries);
/* The caller frees these two. The second is empty unless `first` is its job's first stuck entry. */
entry_list entries_named(const struct board *board, const struct finding *finding);
entry_list entries_stuck_with(const struct board *board, const struct board_entry *first);
uint64_t entries_stuck_ns(const entry_list *entries);
