#include "records/parts.h"
#include "model/nccl.h"
#include "model/row_type.h"
#include <endian.h>

const char *const stored_features[] = { "edges", "operations", "collectives", "counter-api" };

const enum total stored_totals[] = {
	TOTAL_LIFETIME,	 TOTAL_COVERED,	     TOTAL_BLIND,     TOTAL_PERTURBED,	  TOTAL_COST,
	TOTAL_LOST,	 TOTAL_COUNT,	     TOTAL_BYTES,     TOTAL_SIZED,	  TOTAL_TIMED,
	TOTAL_DURATION,	 TOTAL_ACTIVE,	     TOTAL_IDLE,      TOTAL_SLEEP,	  TOTAL_APPEND,
	TOTAL_UNKNOWN,	 TOTAL_ACTIVATIONS,  TOTAL_SLEEPS,    TOTAL_PHASES,	  TOTAL_SAMPLED,
	TOTAL_WAIT_GPU,	 TOTAL_WAIT_NETWORK, TOTAL_ACCOUNTED, TOTAL_ON_CPU,	  TOTAL_RUNNABLE,
	TOTAL_THROTTLED, TOTAL_TAIL_CALLS,   TOTAL_EMPTY,     TOTAL_QUOTA_UNSEEN,
};

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
static uint8_t places[256]; /* of each character in `digits`, from 1 */

__attribute__((constructor)) static void find_places(void)
{
	for (int i = 0; digits[i]; i++)
		places[(unsigned char)digits[i]] = i + 1;
}

#define IN_EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))

/* The top bit of each byte that lies in the range. No byte may have its top bit set. */
static uint64_t bytes_between(uint64_t bytes, char first, char last)
{
	return (bytes + IN_EACH_BYTE(128 - first)) & ~(bytes + IN_EACH_BYTE(127 - last)) &
	       IN_EACH_BYTE(128);
}

/* All eight at once: most records have three hashes, and strtoull() would double their cost. */
static bool parse_8_hex_digits(const char *text, uint64_t *number)
{
	uint64_t bytes;

	memcpy(&bytes, text, sizeof(bytes));
	bytes = be64toh(bytes);

	uint64_t letters = bytes_between(bytes | IN_EACH_BYTE(' '), 'a', 'f');
	uint64_t value = (bytes & IN_EACH_BYTE(15)) + 9 * (letters >> 7);
	value = (value | value >> 4) & UINT64_C(0x00ff00ff00ff00ff);
	value = (value | value >> 8) & UINT64_C(0x0000ffff0000ffff);
	*number = (uint32_t)(value | value >> 16);
	return !(bytes & IN_EACH_BYTE(128)) &&
	       (letters | bytes_between(bytes, '0', '9')) == IN_EACH_BYTE(128);
}

bool parse_hash(const struct json_value *value, uint64_t *hash)
{
	uint64_t high, low;

	if (!json_is(value, VALUE_TEXT) || !parse_8_hex_digits(value->text, &high) ||
	    !parse_8_hex_digits(value->text + 8, &low) || value->text[16])
		return false;
	*hash = high << 32 | low;
	return true;
}

char *pack_number(char *end, uint64_t number)
{
	for (; number >= 32; number /= 32)
		*end++ = digits[32 + number % 32];
	*end++ = digits[number];
	*end = '\0';
	return end;
}

/* Without a branch on where numbers end, which cannot be predicted and would double the time. */
ssize_t unpack_numbers(const char *text, uint64_t *numbers, size_t most)
{
	uint64_t number = 0, shift = 0, all_digits = 0;
	uint64_t *next = numbers, *end = numbers + most;

	for (; *text && next < end; text++) {
		uint64_t digit = places[(unsigned char)*text] - 1;
		int64_t goes_on = -(int64_t)(digit >> 5 & 1); /* all bits, or none */

		all_digits |= digit | shift;
		*next = number |= digit % 32 << shift % 64;
		next += 1 + goes_on;
		number &= goes_on;
		shift = (shift + 5) & goes_on;
	}
	return *text || shift || all_digits >= 64 ? -1 : next - numbers;
}

void job_put_json(struct json *record, const struct job *job)
{
	if (!job_name(job)[0])
		return;
	json_put_text(record, "job", job_name(job));
	if (job->slurm_step[0])
		json_put_text(record, "step", job->slurm_step);
	if (job->slurm_number[0])
		json_put_text(record, "job_number", job->slurm_number);
	if (job->pod[0])
		json_put_text(record, "pod", job->pod);
	if (job->pod_name[0]) {
		json_put_text(record, "namespace", job->pod_namespace);
		json_put_text(record, "pod_name", job->pod_name);
	}
	if (job->container[0])
		json_put_text(record, "container", job->container);
	if (job->run_id[0])
		json_put_text(record, "run_id", job->run_id);
	json_put_text(record, "job_source", job->from_environment ? "environment" : "cgroup");
}

void job_from_fields(const struct fields *fields, struct job *job)
{
	const char *name = field_text(fields, "job");

	text_clean_into(job->slurm_step, sizeof(job->slurm_step), field_text(fields, "step"));
	text_clean_into(job->pod, sizeof(job->pod), field_text(fields, "pod"));
	if (job->pod[0]) {
		text_clean_into(job->pod_namespace, sizeof(job->pod_namespace),
				field_text(fields, "namespace"));
		text_clean_into(job->pod_name, sizeof(job->pod_name),
				field_text(fields, "pod_name"));
	}
	text_clean_into(job->slurm_number, sizeof(job->slurm_number),
			field_text(fields, "job_number"));
	text_clean_into(job->container, sizeof(job->container), field_text(fields, "container"));
	text_clean_into(job->run_id, sizeof(job->run_id), field_text(fields, "run_id"));
	if (strcmp(name, job_name(job)) != 0)
		text_clean_into(job->slurm_job, sizeof(job->slurm_job), name);
	job->from_environment = !strcmp(field_text(fields, "job_source"), "environment");
}

void trainer_put_json(struct json *record, const struct trainer *trainer)
{
	if (!trainer->source)
		return;
	json_put_int(record, "global_rank", trainer->rank);
	json_put_int(record, "world_size", trainer->world_size);
	json_put_text(record, "rank_source", rank_source_names[trainer->source]);
	if (trainer->launch)
		json_put_hash(record, "launch", trainer->launch);
}

void rank_names_put_json(struct json *record, const struct rank_id *who)
{
	if (who->global_rank != NOT_KNOWN) {
		json_put_int(record, "global_rank", who->global_rank);
		json_put_text(record, "rank_source", rank_source_names[who->rank_source]);
	}
	if (who->group)
		json_put_text(record, "group", who->group);
}

static const char *rank_source_name(unsigned source)
{
	return rank_source_names[source];
}

struct trainer trainer_from_fields(struct fields *fields)
{
	int source = number_named(field_text(fields, "rank_source"), rank_source_name,
				  RANK_SOURCE_COUNT);
	struct trainer trainer = { 0 };

	/* A source that a later release has added leaves the rank unknown. */
	if (source <= RANK_FROM_NOTHING)
		return trainer;
	trainer.source = source;
	trainer.world_size = field_number(fields, "world_size", 1, MAX_RANKS);
	trainer.rank = field_number(fields, "global_rank", 0, trainer.world_size - 1);
	trainer.launch = field_get(fields, "launch") ? field_hash(fields, "launch") : 0;
	return trainer;
}

void tags_put_json(struct json *record, const struct row *row)
{
	struct tag tags[MAX_TAGS];
	size_t count = row_tags(row, 0, tags);

	for (size_t i = 0; i < count; i++) {
		if (tags[i].is_number)
			json_put_int(record, tags[i].name, strtoll(tags[i].value, NULL, 10));
		else
			json_put_text(record, tags[i].name, tags[i].value);
	}
}

void note_put_json(struct json *record, const struct note *note)
{
	if (note->pid)
		json_put_int(record, "pid", note->pid);
	if (note->code[0])
		json_put_text(record, "code", note->code);
	json_put_text(record, "text", note->text);
}
