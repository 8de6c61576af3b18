#include "model/note.h"
#include "base/text.h"
#include <stdio.h>
#include <string.h>

/* A note's record must fit the line that srun passes on whole. */
enum { MAX_TEXT = 720, MAX_NOTES = 256 };

struct note note_new(pid_t pid, const char *code, const char *format, ...)
{
	char raw[MAX_TEXT + 8], clean[MAX_TEXT];
	struct note note = { .pid = pid };
	va_list args;

	va_start(args, format);
	vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);
	text_clean_into(clean, sizeof(clean), raw);
	text_clean_into(note.code, sizeof(note.code), code);
	note.text = xstrdup(clean);
	return note;
}

struct note note_copy(const struct note *note)
{
	struct note copy = *note;

	copy.text = note->text ? xstrdup(note->text) : NULL;
	return copy;
}

void note_free(struct note *note)
{
	free(note->text);
	*note = (struct note){ 0 };
}

void notes_append(note_list *notes, struct note note)
{
	if (note.text)
		*vec_push(notes) = note;
}

bool notes_add(note_list *notes, struct note note)
{
	bool is_new = note.text, overflowed = false;

	vec_for_each (known, notes) {
		is_new = is_new && (known->pid != note.pid || strcmp(known->text, note.text) != 0);
		overflowed |= !strcmp(known->code, "notes-limit");
	}
	if (is_new && notes->len - overflowed < MAX_NOTES) {
		notes_append(notes, note);
		return true;
	}
	if (is_new && !overflowed)
		NOTE(notes, 0, "notes-limit", "more went wrong than the %d notes here list",
		     MAX_NOTES);
	note_free(&note);
	return false;
}

void notes_set(note_list *notes, struct note note)
{
	notes_drop(notes, note.pid, note.code);
	notes_add(notes, note);
}

void notes_drop(note_list *notes, pid_t pid, const char *code)
{
	for (size_t i = notes->len; i--;) {
		struct note *note = &notes->items[i];

		if (note->pid == pid && (!code || !strcmp(note->code, code))) {
			free(note->text);
			memmove(note, note + 1, (--notes->len - i) * sizeof(*note));
		}
	}
}

void notes_append_copies(note_list *to, const note_list *from)
{
	vec_for_each (note, from)
		notes_append(to, note_copy(note));
}

void notes_free(note_list *notes)
{
	vec_for_each (note, notes)
		free(note->text);
	vec_free(notes);
}

struct label note_key(const struct note *note, struct hashmap *seen)
{
	struct label own = text_label("%d %s", note->pid, note->code);
	uintptr_t *count = (uintptr_t *)hashmap_slot(seen, TEXT_KEY(own.text));

	return text_label("%s %zu", note->code, (size_t)(*count)++);
}
