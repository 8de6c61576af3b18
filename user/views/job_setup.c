#include "views/job_setup.h"
#include "base/text.h"
#include "model/setup.h"

enum { RANKS_SHOWN = 8, VALUES_SHOWN = 4, DIFFERENCES_SHOWN = 8 };

static struct phrase group_phrase(const struct rank_group *group)
{
	if (group->count == 1)
		return rank_phrase(group->listed.items);
	if (!*group->ranks)
		return phrase("%zu processes", group->count);
	return phrase("ranks %.200s", group->ranks);
}

static void print_sides(FILE *stream, const rank_group_list *sides, line_printer *print)
{
	size_t line = 0;

	vec_for_each (side, sides) {
		print(stream, "Sides", line++,
		      phrase("%s: %s", side->label, group_phrase(side).text).text);
		for (size_t i = 0; side->count > 1 && i < MIN(side->listed.len, RANKS_SHOWN); i++)
			print(stream, "", line++,
			      phrase("  %s", rank_phrase(&side->listed.items[i]).text).text);
		if (side->count > RANKS_SHOWN)
			print(stream, "", line++,
			      phrase("  and %zu more; -j lists them", side->count - RANKS_SHOWN)
				      .text);
	}
}

/* "NCCL_PROTO is LL on rank 2 (n3, GPU 0, pid 811); Simple on ranks 0-1,3" */
static char *difference_text(const struct difference *difference)
{
	const rank_group_list *values = &difference->values;
	char *text = xasprintf("%s is", setting_types[difference->setting].name);

	for (size_t i = 0; i < values->len; i++) {
		const struct rank_group *group = &values->items[i];
		bool is_last = i + 1 == values->len;
		char *start = text;

		if (i >= VALUES_SHOWN - 1 && !is_last)
			continue;
		text = xasprintf("%s%s%s %s on %s", start, i ? ";" : "",
				 is_last && difference->value_count > VALUES_SHOWN ? " ...;" : "",
				 setting_value_text(difference->setting, group->label),
				 group_phrase(group).text);
		free(start);
	}
	return text;
}

void print_job_setup(FILE *stream, const struct job_setup *setup, line_printer *print)
{
	print_sides(stream, &setup->sides, print);
	for (size_t i = 0; i < MIN(setup->networks.len, VALUES_SHOWN); i++) {
		const struct network_use *network = &setup->networks.items[i];
		struct phrase text = network_phrase(network->transport, network->interface);

		if (setup->networks.len > 1)
			text = phrase("%s, for %zu rank%s", text.text, network->count,
				      plural(network->count));
		print(stream, "Network", i, text.text);
	}
	for (size_t i = 0; i < MIN(setup->differences.len, DIFFERENCES_SHOWN); i++) {
		char *text = difference_text(&setup->differences.items[i]);

		print(stream, "Differs", i, text);
		free(text);
	}
	if (setup->differences.len > DIFFERENCES_SHOWN)
		print(stream, "", 0,
		      phrase("and %zu more; -j lists them",
			     setup->differences.len - DIFFERENCES_SHOWN)
			      .text);
	vec_for_each (warning, &setup->warnings) {
		char *text = xasprintf("%s: %s", group_phrase(&warning->ranks).text,
				       warning->ranks.label);

		print(stream, "Warning", 0, text);
		free(text);
	}
}
