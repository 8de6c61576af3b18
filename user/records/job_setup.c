/* The members of a verdict that say how its job is set up. */
#include "records/parts.h"

static void put_group(struct json *record, const struct rank_group *group)
{
	json_put_text(record, "ranks", group->ranks);
	json_put_int(record, "count", group->count);
	json_begin_array(record, "members");
	vec_for_each (who, &group->listed) {
		json_begin_object(record, NULL);
		json_put_known(record, "rank", who->rank);
		json_put_known(record, "global_rank", who->global_rank);
		json_put_text(record, "host", who->host);
		json_put_known(record, "pid", who->pid ?: NOT_KNOWN);
		json_end(record);
	}
	json_end(record);
}

static void put_groups(struct json *record, const char *key, const char *label_key,
		       const rank_group_list *groups)
{
	json_begin_array(record, key);
	vec_for_each (group, groups) {
		json_begin_object(record, NULL);
		json_put_text(record, label_key, *group->label ? group->label : NULL);
		put_group(record, group);
		json_end(record);
	}
	json_end(record);
}

static void put_differences(struct json *record, const struct job_setup *setup)
{
	json_begin_array(record, "differences");
	vec_for_each (difference, &setup->differences) {
		json_begin_object(record, NULL);
		json_put_text(record, "name", setting_types[difference->setting].name);
		json_put_bool(record, "cause", difference->is_cause);
		json_put_int(record, "value_count", difference->value_count);
		put_groups(record, "values", "value", &difference->values);
		json_end(record);
	}
	json_end(record);
}

static void put_warnings(struct json *record, const struct job_setup *setup)
{
	json_begin_array(record, "warnings");
	vec_for_each (warning, &setup->warnings) {
		json_begin_object(record, NULL);
		json_put_text(record, "code", warning->code);
		json_put_text(record, "text", warning->ranks.label);
		if (warning->source)
			json_put_text(record, "source", warning->source);
		put_group(record, &warning->ranks);
		json_end(record);
	}
	json_end(record);
}

void job_setup_put_json(struct json *record, const struct job_setup *setup)
{
	json_begin_array(record, "networks");
	vec_for_each (network, &setup->networks) {
		json_begin_object(record, NULL);
		json_put_text(record, "transport", network->transport);
		json_put_text(record, "interface", network->interface);
		json_put_int(record, "count", network->count);
		json_end(record);
	}
	json_end(record);
	put_differences(record, setup);
	put_warnings(record, setup);
	if (setup->sides.len)
		put_groups(record, "sides", "side", &setup->sides);
}
