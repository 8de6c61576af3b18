#include "views/stacks.h"
#include "model/whereabouts.h"
#include "records/records.h"
#include <inttypes.h>

enum { RANGES_SHOWN = 12, PROCESSES_SHOWN = 3, PROCESSES_LISTED = 1024, MAX_INDENT = 40 };

/* ---- Who is somewhere ---- */

/* The processes of some threads, each once. */
struct crowd {
	VEC(int) ranks; /* rising */
	VEC(const struct job_process *) processes;
	size_t unnumbered; /* they are the first of those */
	size_t threads;
};

static int compare_processes(const void *left, const void *right)
{
	const struct job_process *a = *(const struct job_process *const *)left,
				 *b = *(const struct job_process *const *)right;

	return COMPARE(a->rank, b->rank) ?: COMPARE(a, b);
}

static void gather(struct crowd *crowd, const tree_thread_list *threads)
{
	vec_for_each (each, threads)
		*vec_push(&crowd->processes) = each->process;
	crowd->threads += threads->len;
}

static void gather_below(struct crowd *crowd, const struct stack_node *node)
{
	while (node->children.len == 1)
		node = node->children.items[0];
	gather(crowd, &node->threads);
	vec_for_each (child, &node->children)
		gather_below(crowd, *child);
}

static struct crowd count_each_once(struct crowd crowd)
{
	vec_sort(&crowd.processes, compare_processes);
	vec_unique(&crowd.processes, compare_processes);
	vec_for_each (process, &crowd.processes) {
		if ((*process)->rank == NOT_KNOWN)
			crowd.unnumbered++;
		else
			*vec_push(&crowd.ranks) = (*process)->rank;
	}
	vec_unique(&crowd.ranks, compare_ints);
	return crowd;
}

static struct crowd crowd_below(const struct stack_node *node)
{
	struct crowd crowd = { 0 };

	gather_below(&crowd, node);
	return count_each_once(crowd);
}

static struct crowd crowd_of(const tree_thread_list *threads)
{
	struct crowd crowd = { 0 };

	gather(&crowd, threads);
	return count_each_once(crowd);
}

static void crowd_free(struct crowd *crowd)
{
	vec_free(&crowd->ranks);
	vec_free(&crowd->processes);
}

/* The job's ranks that no process has, as ranges; and their number. */
static char *absent_ranks(const struct stack_job *job, size_t most_ranges, size_t *count)
{
	VEC(int) present = { 0 };
	size_t ranges = 0, size;
	char *text = NULL;
	FILE *stream = open_memstream(&text, &size);
	int next = 0;

	vec_for_each (process, &job->processes) {
		if (process->rank != NOT_KNOWN && process->rank < job->size && !process->is_loader)
			*vec_push(&present) = process->rank;
	}
	*count = job->size - present.len;
	*vec_push(&present) = job->size;
	vec_sort(&present, compare_ints);
	vec_for_each (rank, &present) {
		if (stream && *rank > next && ranges++ < most_ranges)
			fprintf(stream, *rank > next + 1 ? "%s%d-%d" : "%s%d",
				ranges > 1 ? "," : "", next, *rank - 1);
		next = MIN(*rank, job->size - 1) + 1;
	}
	if (stream) {
		fputs(ranges > most_ranges ? ",..." : "", stream);
		fclose(stream);
	}
	vec_free(&present);
	return text ?: xstrdup("");
}

/* How many different files or sockets the threads of a leaf wait on, and the first with one. */
static size_t count_objects(const struct stack_node *leaf, const struct thread_stack **example)
{
	struct hashmap objects = { 0 };

	*example = leaf->threads.items->thread;
	vec_for_each (each, &leaf->threads) {
		if (each->thread->object && hashmap_add(&objects, TEXT_KEY(each->thread->object)) &&
		    objects.len == 1)
			*example = each->thread;
	}

	size_t count = objects.len;
	hashmap_free(&objects, NULL);
	return count;
}

/* ---- Text ---- */

static void print_crowd(FILE *stream, struct crowd *crowd)
{
	const struct job_process *const *processes = crowd->processes.items;
	size_t ranks = crowd->ranks.len, count = crowd->processes.len;

	if (!processes)
		return;

	char *ranges = text_ranges(crowd->ranks.items, ranks, RANGES_SHOWN);

	if (crowd->threads > count)
		fprintf(stream, "%s threads of ", text_grouped(crowd->threads, 0).text);
	if (processes[0]->is_loader)
		fprintf(stream, "%s loader%s%s", text_grouped(count, 0).text, plural(count),
			ranks ? " of " : ": ");
	if (ranks == 1)
		fprintf(stream, "rank %s", ranges);
	else if (ranks)
		fprintf(stream, "%s ranks: %s", text_grouped(ranks, 0).text, ranges);
	if (ranks && count == 1)
		fprintf(stream, " (%s, pid %d)", run_host(processes[0]->seen->run),
			processes[0]->seen->state.pid);
	for (size_t i = 0; i < MIN(crowd->unnumbered, PROCESSES_SHOWN); i++)
		fprintf(stream, "%spid %d (%s) on %s", i || ranks ? "; " : "",
			processes[i]->seen->state.pid, processes[i]->seen->state.name ?: "?",
			run_host(processes[i]->seen->run));
	if (crowd->unnumbered > PROCESSES_SHOWN)
		fprintf(stream, " and %s more",
			text_grouped(crowd->unnumbered - PROCESSES_SHOWN, 0).text);
	free(ranges);
	crowd_free(crowd);
}

static char *crowd_text(struct crowd crowd)
{
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	if (stream) {
		print_crowd(stream, &crowd);
		fclose(stream);
	}
	crowd_free(&crowd);
	return text ?: xstrdup("");
}

char *stack_crowd_text(const struct stack_node *node)
{
	return crowd_text(crowd_below(node));
}

char *stack_gap_crowd_text(const struct stack_gap *gap)
{
	struct crowd crowd = crowd_of(&gap->processes);

	crowd.threads = 0;
	return crowd_text(crowd);
}

char *stack_leaf_text(const struct stack_node *leaf)
{
	enum run_state state = leaf->threads.items->process->seen->state.state;
	const struct thread_stack *example;
	size_t objects = count_objects(leaf, &example);
	struct thread_stack shown = *example;

	/* Each process has its own numbers for its threads. */
	if (leaf->count > 1)
		shown.waits_for = 0;

	char *activity = thread_activity_text(&shown);
	struct label others = text_label("or on %s other%s", text_grouped(objects - 1.0, 0).text,
					 plural(objects - 1));
	const char *parts[] = {
		run_state_is_halted(state) ? run_state_names[state] : NULL,
		activity,
		objects > 1 ? others.text : NULL,
		example->waits_for && !shown.waits_for ? "for another thread" : NULL,
		example->holds_gil ? "holds the GIL" : NULL,
		example->torn && !example->python
			? "moved during every read, so a stack is left out"
			: NULL,
	};
	char *text = xstrdup("");

	for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
		char *longer =
			xasprintf("%s%s%s", text, *text && parts[i] ? ", " : "", parts[i] ?: "");

		free(text);
		text = longer;
	}
	free(activity);
	return text;
}

static void print_leaf(FILE *stream, const char *indent, const struct stack_node *leaf)
{
	char *text = stack_leaf_text(leaf);

	if (*text)
		fprintf(stream, "%s> %s\n", indent, text);
	free(text);
}

/* Prints the node and what follows it. A branch is odd if another has twice its threads. */
static void print_branch(FILE *stream, const char *indent, const struct stack_node *node,
			 bool marks_odd)
{
	for (;; node = node->children.items[0]) {
		if (node->threads.len)
			print_leaf(stream, indent, node);
		else if (node->text)
			fprintf(stream, "%s%s\n", indent, node->text);
		if (node->children.len != 1)
			break;
	}
	vec_for_each (child, &node->children) {
		bool is_last = child == &node->children.items[node->children.len - 1];
		bool is_odd = marks_odd && 2 * (*child)->count <= node->children.items[0]->count;
		struct crowd crowd = crowd_below(*child);
		char *inner = xasprintf("%s%s", indent,
					strlen(indent) > 3 * MAX_INDENT ? ""
					: is_last			? "   "
									: "|  ");

		fprintf(stream, "%s+- ", indent);
		print_crowd(stream, &crowd);
		fputs(is_odd ? "   <== odd\n" : "\n", stream);
		print_branch(stream, inner, *child, marks_odd);
		free(inner);
	}
}

static void print_heading(FILE *stream, const struct stack_job *job)
{
	if (!job->has_ranks) {
		fprintf(stream, "Processes that have no rank%s%s\n", *job->name ? ", in job " : "",
			job->name);
		return;
	}
	fprintf(stream, "Job%s%s", *job->name ? " " : "", job->name);
	if (job->size)
		fprintf(stream, " of %s rank%s", text_grouped(job->size, 0).text,
			plural(job->size));
	if (!job->by_trainer && job->comm.hash)
		fprintf(stream, ", numbered as in communicator %08" PRIx64, job->comm.hash >> 32);
	fputc('\n', stream);
}

static void print_text(FILE *stream, const struct stack_job *job,
		       const struct tree_options *options, const struct stack_trees *trees)
{
	static const char *const headings[TREE_KIND_COUNT] = { "Main thread", "Other threads",
							       "Loaders" };
	size_t absent;
	char *ranges = absent_ranks(job, RANGES_SHOWN, &absent);

	print_heading(stream, job);
	for (enum tree_kind kind = 0; kind < TREE_KIND_COUNT; kind++) {
		if (!trees->roots[kind].count)
			continue;

		struct crowd crowd = crowd_below(&trees->roots[kind]);
		fprintf(stream, "\n%s, outermost frame first; ", headings[kind]);
		print_crowd(stream, &crowd);
		fputc('\n', stream);
		print_branch(stream, "  ", &trees->roots[kind],
			     job->has_ranks && (kind == TREE_MAIN || !options->all_threads));
	}
	if (absent || trees->gaps.len)
		fputc('\n', stream);
	if (absent)
		fprintf(stream, "No stack of rank%s %s: not in the input\n", plural(absent),
			ranges);
	vec_for_each (gap, &trees->gaps) {
		char *crowd = stack_gap_crowd_text(gap);

		fprintf(stream, "%s %s: %s\n", gap->has_stack ? "Note on" : "No stack of", crowd,
			gap->text);
		free(crowd);
	}
	free(ranges);
}

/* ---- JSON ---- */

static struct json *job_record(const char *type, const struct stack_job *job, size_t index)
{
	struct json *record = json_record(type);

	json_put_int(record, "job_index", index);
	json_put_text(record, "job", *job->name ? job->name : NULL);
	return record;
}

static void put_crowd(struct json *record, struct crowd crowd)
{
	char *ranges = text_ranges(crowd.ranks.items, crowd.ranks.len, crowd.ranks.len);

	json_put_text(record, "ranks", ranges);
	json_put_int(record, "count", crowd.processes.len);
	json_begin_array(record, "processes");
	for (size_t i = 0; i < MIN(crowd.processes.len, PROCESSES_LISTED); i++) {
		const struct job_process *process = crowd.processes.items[i];

		json_begin_object(record, NULL);
		json_put_known(record, "rank", process->rank);
		json_put_text(record, "host", process->seen->run->host);
		json_put_int(record, "pid", process->seen->state.pid);
		json_end(record);
	}
	json_end(record);
	json_put_flag(record, "loaders", crowd.processes.items[0]->is_loader);
	free(ranges);
	crowd_free(&crowd);
}

/* Puts the frames of one thread, and gives the node above them. */
static const struct stack_node *put_frames(struct json *record, const char *key,
					   const struct stack_node *node)
{
	json_begin_array(record, key);
	for (; node->parent && !node->starts_thread; node = node->parent) {
		if (!node->frame)
			continue;
		json_begin_object(record, NULL);
		frame_put_json(record, node->frame);
		json_end(record);
	}
	json_end(record);
	return node;
}

static void put_place(struct json *record, const struct stack_node *leaf)
{
	const struct thread_stack *thread;
	size_t objects = count_objects(leaf, &thread);
	const struct stack_frame *call = gpu_library_call(thread->native);
	const struct call_stack *stack = thread_call_stack(thread);
	const struct process_state *process = &leaf->threads.items->process->seen->state;

	put_crowd(record, crowd_below(leaf));
	json_put_int(record, "threads", leaf->count);
	json_put_text(record, "thread", thread->name);
	json_put_bool(record, "main", leaf->threads.items->thread->tid == process->pid);

	const struct stack_node *above = put_frames(record, "stack", leaf);
	if (above->parent && above->parent->parent)
		put_frames(record, "main_stack", above->parent);
	json_put_bool(record, "complete", stack && stack->complete);
	json_put_text(record, "gpu_call", call ? call->function : NULL);
	json_put_text(record, "system_call", thread->system_call);
	json_put_text(record, "object", thread->object);
	json_put_int(record, "objects", objects);
	json_put_flag(record, "running", thread->running);
	json_put_flag(record, "gil", thread->holds_gil);
	json_put_flag(record, "torn", thread->torn);
	if (run_state_is_halted(process->state))
		json_put_text(record, "state", run_state_names[process->state]);
}

static void print_places(FILE *stream, const struct stack_job *job, size_t index,
			 const struct stack_node *node)
{
	while (node->children.len == 1)
		node = node->children.items[0];
	if (node->threads.len) {
		struct json *record = job_record("place", job, index);

		put_place(record, node);
		json_print_record(stream, record);
	}
	vec_for_each (child, &node->children)
		print_places(stream, job, index, *child);
}

static void print_json(FILE *stream, const struct stack_job *job, size_t index,
		       const struct stack_trees *trees)
{
	struct json *record = job_record("stacks", job, index);
	size_t absent;
	char *ranges = absent_ranks(job, SIZE_MAX, &absent);

	json_put_known(record, "size", job->size ?: NOT_KNOWN);
	json_put_text(record, "numbering",
		      job->by_trainer  ? "trainer"
		      : job->comm.hash ? "communicator"
				       : NULL);
	if (job->comm.hash)
		json_put_hash(record, "job_comm", job->comm.hash);
	json_put_text(record, "absent", ranges);
	json_print_record(stream, record);
	free(ranges);
	for (enum tree_kind kind = 0; kind < TREE_KIND_COUNT; kind++)
		print_places(stream, job, index, &trees->roots[kind]);
	vec_for_each (gap, &trees->gaps) {
		record = job_record("gap", job, index);
		put_crowd(record, crowd_of(&gap->processes));
		json_put_bool(record, "has_stack", gap->has_stack);
		json_put_text(record, "code", gap->code);
		json_put_text(record, "text", gap->text);
		json_print_record(stream, record);
	}
}

size_t print_stacks(FILE *stream, const struct fleet *fleet, const struct tree_options *options,
		    bool as_json)
{
	stack_job_list jobs = { 0 };
	size_t shown = 0;

	stack_jobs_find(fleet, &jobs);
	for (size_t i = 0; i < jobs.len; i++) {
		struct stack_trees trees;

		stack_trees_build(&jobs.items[i], options, &trees);
		if (as_json) {
			print_json(stream, &jobs.items[i], i, &trees);
		} else {
			fputs(i ? "\n\n" : "", stream);
			print_text(stream, &jobs.items[i], options, &trees);
		}
		for (enum tree_kind kind = 0; kind < TREE_KIND_COUNT; kind++)
			shown += trees.roots[kind].count;
		stack_trees_free(&trees);
	}
	stack_jobs_free(&jobs);
	return shown;
}
