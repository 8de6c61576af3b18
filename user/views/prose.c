/* The words of a summary: findings, and notes on what could not be seen. */
#include "base/text.h"
#include "model/note_owners.h"
#include "views/summary.h"

#include <string.h>

enum { COLUMNS = 100, MAX_FINDINGS = 8, MAX_PID_RANGES = 6 };

void print_wrapped(FILE *stream, const char *lead, const char *text)
{
	int indent = strlen(lead);

	for (; *text; lead = "") {
		size_t length = strlen(text);

		if (indent + length > COLUMNS) {
			const char *blank = memrchr(text, ' ', COLUMNS - indent + 1);

			length =
				blank && blank > text ? (size_t)(blank - text) : strcspn(text, " ");
		}
		fprintf(stream, "%-*s%.*s\n", indent, lead, (int)length, text);
		text += length + strspn(text + length, " ");
	}
}

void print_findings(FILE *stream, const finding_list *findings)
{
	for (size_t i = 0; i < MIN(findings->len, MAX_FINDINGS); i++) {
		const struct finding *finding = &findings->items[i];
		const struct finding *next =
			i + 1 < MIN(findings->len, MAX_FINDINGS) ? finding + 1 : NULL;

		print_wrapped(stream, " finding: ", finding->summary);
		if (next && !strcmp(next->advice ?: "", finding->advice ?: ""))
			continue;
		print_wrapped(stream, "          ", finding->advice ?: "");
		fputc('\n', stream);
	}
	if (findings->len > MAX_FINDINGS)
		fprintf(stream, " and %zu more findings, which -j lists\n\n",
			findings->len - MAX_FINDINGS);
}

static int compare_notes(const void *a, const void *b)
{
	const struct note *left = a, *right = b;
	int order = COMPARE(!left->pid, !right->pid);

	return order ? order : strcmp(left->text, right->text);
}

/* Processes with the same note share a line. */
void print_notes(FILE *stream, const note_list *all, const struct reading *reading)
{
	note_list notes = { 0 };
	int *pids = xcalloc(all->len, sizeof(*pids));

	vec_for_each (note, all)
		*vec_push(&notes) = *note;
	vec_sort(&notes, compare_notes);
	for (size_t first = 0, end = 0; first < notes.len; first = end) {
		for (; end < notes.len && !compare_notes(&notes.items[first], &notes.items[end]);
		     end++)
			pids[end - first] = notes.items[end].pid;

		struct phrase who = note_owners_phrase(reading, pids, end - first, MAX_PID_RANGES);
		char *line = pids[0] ? xasprintf("%s: %s", who.text, notes.items[first].text)
				     : xstrdup(notes.items[first].text);
		print_wrapped(stream, " note: ", line);
		free(line);
	}
	if (notes.len)
		fputc('\n', stream);
	vec_free(&notes);
	free(pids);
}
