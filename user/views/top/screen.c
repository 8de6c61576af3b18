#include "views/top/screen.h"
#include "base/log.h"
#include <locale.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#define NCURSES_WIDECHAR 1
#include <curses.h>
/* From term.h, whose macros take over such names as `lines` and `columns`. */
int setupterm(const char *name, int fd, int *error);
struct term *set_curterm(struct term *terminal);
int del_curterm(struct term *terminal);

enum { ESCAPE = 27, ESCAPE_DELAY_MS = 50, CONTROL_L = 12, OWN_COLOUR = -1 };

/* Colour only adds to what the attributes and the text already say. */
static const struct {
	attr_t attributes;
	short colour;
} styles[STYLE_COUNT] = {
	[STYLE_PLAIN] = { A_NORMAL, OWN_COLOUR },
	[STYLE_TITLE] = { A_BOLD, OWN_COLOUR },
	[STYLE_HEADER] = { A_REVERSE, OWN_COLOUR },
	[STYLE_SORTED] = { A_REVERSE | A_BOLD, COLOR_CYAN },
	[STYLE_WARNING] = { A_BOLD, COLOR_RED },
	[STYLE_ALARM] = { A_REVERSE | A_BOLD, COLOR_RED },
	[STYLE_ACTIVE] = { A_BOLD, COLOR_GREEN },
	[STYLE_IDLE] = { A_NORMAL, COLOR_YELLOW },
	[STYLE_SLEEP] = { A_NORMAL, OWN_COLOUR },
	[STYLE_APPEND] = { A_NORMAL, COLOR_CYAN },
};

static const struct {
	int keys[3];
	enum keystroke action;
} bindings[] = {
	{ { KEY_UP, 'k' }, KEYSTROKE_UP },
	{ { KEY_DOWN, 'j' }, KEYSTROKE_DOWN },
	{ { KEY_PPAGE }, KEYSTROKE_PAGE_UP },
	{ { KEY_NPAGE }, KEYSTROKE_PAGE_DOWN },
	{ { KEY_HOME, 'g' }, KEYSTROKE_FIRST },
	{ { KEY_END, 'G' }, KEYSTROKE_LAST },
	{ { KEY_LEFT, '<' }, KEYSTROKE_LEFT },
	{ { KEY_RIGHT, '>' }, KEYSTROKE_RIGHT },
	{ { 'r' }, KEYSTROKE_REVERSE },
	{ { '\n', KEY_ENTER }, KEYSTROKE_DETAIL },
	{ { 'f' }, KEYSTROKE_FINDINGS },
	{ { '?', 'h', KEY_F(1) }, KEYSTROKE_HELP },
	{ { ESCAPE, KEY_BACKSPACE }, KEYSTROKE_BACK },
	{ { ' ' }, KEYSTROKE_FREEZE },
	{ { 'q', 'Q' }, KEYSTROKE_QUIT },
};

static bool coloured;

bool screen_check(void)
{
	const char *name = getenv("TERM");
	int error;

	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
		log_error(
			"top needs a terminal, and standard %s is not one; use `ssh -t` or `srun --pty`, or `ncclbpf attach -I 1000` for plain lines",
			isatty(STDOUT_FILENO) ? "input" : "output");
		return false;
	}
	if (setupterm(NULL, STDOUT_FILENO, &error) == ERR || !tigetstr("cup")) {
		log_error(
			"top cannot draw on TERM=%s: it is not known here, or cannot move its cursor; try TERM=xterm, or `ncclbpf attach -I 1000` for plain lines",
			name ? name : "");
		return false;
	}
	del_curterm(set_curterm(NULL)); /* initscr() loads its own */
	return true;
}

void screen_open(void)
{
	const char *no_colour = getenv("NO_COLOR");

	setlocale(LC_CTYPE, "");
	initscr();
	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(ESCAPE_DELAY_MS);
	coloured = !(no_colour && *no_colour) && has_colors() && start_color() == OK &&
		   use_default_colors() == OK;
	for (int style = 0; coloured && style < STYLE_COUNT; style++)
		init_pair(style + 1, styles[style].colour, OWN_COLOUR);
}

void screen_close(void)
{
	endwin();
}

void screen_resize(void)
{
	struct winsize size;

	if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) && size.ws_row && size.ws_col)
		resizeterm(size.ws_row, size.ws_col);
}

void screen_size(int *width, int *height)
{
	*width = COLS;
	*height = LINES;
}

/* Cuts the text at the right edge. A byte that the locale cannot show becomes a question mark. */
static int put(const char *text, int column)
{
	for (int length; *text && column < COLS; text += length) {
		wchar_t letter;

		length = mbtowc(&letter, text, MB_CUR_MAX);
		if (length <= 0 || wcwidth(letter) < 0) {
			length = MAX(length, 1);
			letter = L'?';
		}
		column += wcwidth(letter);
		if (column <= COLS)
			addnwstr(&letter, 1);
	}
	return column;
}

void screen_show(const struct page *page)
{
	erase();
	vec_for_each (line, &page->lines) {
		int column = 0;

		move(line - page->lines.items, 0);
		vec_for_each (span, &line->spans) {
			attr_set(styles[span->style].attributes, coloured ? span->style + 1 : 0,
				 NULL);
			column = put(span->text, column);
		}
	}
	refresh();
}

bool screen_key(enum keystroke *action)
{
	int key = getch();

	*action = KEYSTROKE_NONE;
	if (key == CONTROL_L)
		clearok(curscr, true);
	for (size_t i = 0; key && i < ARRAY_LEN(bindings); i++) {
		for (size_t j = 0; j < ARRAY_LEN(bindings->keys); j++)
			*action = bindings[i].keys[j] == key ? bindings[i].action : *action;
	}
	return key != ERR;
}
