/* The pages of `top` that are read rather than scanned. */
#pragma once
#include "analysis/board/board.h"
#include "views/top/page.h"

/* The findings in full and the stuck ranks: all, or one entry's. False if there are none. */
bool write_findings(struct page *page, const struct board *board, const struct board_entry *entry);
/* What could not be seen: all, or what concerns one entry. */
void write_notes(struct page *page, const struct board *board, const struct board_entry *entry);

void write_detail(struct page *page, const struct board *board, const struct board_entry *entry);
void write_help(struct page *page);
