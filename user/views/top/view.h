/* What the user is looking at: keys change it, and it lays a board out for a size of screen. */
#pragma once
#include "views/top/table.h"

enum place { PLACE_TABLE, PLACE_DETAIL, PLACE_FINDINGS, PLACE_HELP };

enum keystroke {
	KEYSTROKE_NONE,
	KEYSTROKE_UP,
	KEYSTROKE_DOWN,
	KEYSTROKE_PAGE_UP,
	KEYSTROKE_PAGE_DOWN,
	KEYSTROKE_FIRST,
	KEYSTROKE_LAST,
	KEYSTROKE_LEFT,
	KEYSTROKE_RIGHT,
	KEYSTROKE_REVERSE,
	KEYSTROKE_DETAIL,
	KEYSTROKE_FINDINGS,
	KEYSTROKE_HELP,
	KEYSTROKE_BACK,
	KEYSTROKE_FREEZE,
	KEYSTROKE_QUIT,
};

typedef VEC(char *) message_list;

/* All zeros is the table, by rank. */
struct view {
	enum place place;
	struct order order;
	bool frozen;
	/* The selection follows its rank through sorting, and keeps its place if the rank goes. */
	uint64_t library;
	int gpu;
	size_t selected;
	size_t first_entry, first_line; /* that are in sight: of the table, of another place */
	int width, page_lines;		/* as last laid out */
};

/* Sorts the board's entries, and gives exactly `height` lines. */
void view_lay_out(struct view *view, struct board *board, const message_list *messages, int width,
		  int height, struct page *page);

/* The board is as it was last laid out. */
void view_act(struct view *view, const struct board *board, enum keystroke action);
