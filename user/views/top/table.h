/* The table of ranks: its columns, fitted to a width, and its order. */
#pragma once
#include "analysis/board/board.h"
#include "base/text.h"
#include "views/top/page.h"

struct order {
	size_t column; /* 0 is the rank */
	bool reversed; /* from the column's own: names upwards, figures downwards */
};

enum { TABLE_HEADER_LINES = 2 };

void table_sort(struct board *board, struct order order);
/* The next column to the right (1) or left (-1) that is shown at this width. */
size_t table_next_column(const struct board *board, size_t column, int step, int width);

struct label table_order_name(struct order order);

void table_header(struct page *page, const struct board *board, struct order order);
void table_line(struct page *page, const struct board *board, const struct board_entry *entry,
		bool selected);
