/* The terminal, through ncurses. There is one to a program. */
#pragma once
#include "views/top/view.h"

/* Whether there is a terminal that can show `top`. Says why not. */
bool screen_check(void);

void screen_open(void);
/* Leaves the terminal as it was found. */
void screen_close(void);

/* After SIGWINCH, which the caller takes. */
void screen_resize(void);
void screen_size(int *width, int *height);
void screen_show(const struct page *page);

/* False if no key is waiting. */
bool screen_key(enum keystroke *action);
