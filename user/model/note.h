/* Notes: what could not be seen, and why. docs/formats.md lists the codes. */
#pragma once
#include "base/hashmap.h"
#include "base/text.h"
#include <stdarg.h>
#include <sys/types.h>

enum { NOTE_CODE_SIZE = 32 };

struct note {
	char code[NOTE_CODE_SIZE]; /* stable, such as "search-unfinished"; programs go by this */
	pid_t pid;		   /* 0 if it concerns the whole run */
	char *text;		   /* for people, with the figures; cleaned. NULL for no note */
};

typedef VEC(struct note) note_list;

struct note note_new(pid_t pid, const char *code, const char *format, ...) PRINTF(3);
struct note note_copy(const struct note *note);
/* Leaves it as no note. */
void note_free(struct note *note);

/* These take the note over, and ignore one without a text. */
void notes_append(note_list *notes, struct note note);
/* Unless the list has the very same. Past a limit, one note says that more were left out. */
bool notes_add(note_list *notes, struct note note);
/* In place of any note with the same pid and code: for a state of affairs that can change. */
void notes_set(note_list *notes, struct note note);

/* Withdraws the pid's notes with this code, or with NULL all of them. */
void notes_drop(note_list *notes, pid_t pid, const char *code);
void notes_append_copies(note_list *to, const note_list *from);
void notes_free(note_list *notes);

/*
 * Its code, and how many notes with that code its process has had before it. `seen` starts empty
 * for each list. That tells which notes of two lists correspond, whatever their words and figures.
 */
struct label note_key(const struct note *note, struct hashmap *seen);

/* Makes a note and appends it. */
#define NOTE(notes, pid, code, ...) notes_append(notes, note_new(pid, code, __VA_ARGS__))
