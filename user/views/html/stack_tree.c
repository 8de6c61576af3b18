/* The merged stacks of a job that `diagnose` has judged, as the tree that `stacks` prints. */
#include "model/whereabouts.h"
#include "views/html/sections.h"
#include "views/stacks.h"

enum {
	MAX_LARGEST_BRANCHES = 6, /* of one fork, beside those that lead to a named rank */
	MAX_NAMED_BRANCHES = 4,
	MAX_TREE_BYTES = 80 * 1000, /* past this, only the ways to named ranks are written */
	MAX_DEPTH = 24,		    /* in forks */
	FRAMES_UNFOLDED = 6,	    /* the innermost of a run */
	MAX_FOLDED = 60,
};

static const char title[] = "Merged stacks";

struct tree_writer {
	FILE *stream;
	long end;	      /* of its room in the stream */
	size_t total;	      /* of threads */
	struct hashmap named; /* the nodes on the way to a culprit, or else to a candidate */
	const char *state;    /* which of those two */
};

static void find_named(struct tree_writer *writer, const struct stack_trees *trees,
		       const struct finding *verdict)
{
	const struct rank_list *ranks =
		verdict->culprits.count ? &verdict->culprits : &verdict->candidates;
	struct hashmap processes = { 0 };

	writer->state = verdict->culprits.count ? "culprit" : "candidate";
	vec_for_each (who, &ranks->listed) {
		uint64_t key = scramble_text(who->pid, who->host ?: "");

		hashmap_add(&processes, KEY(key));
	}
	vec_for_each (leaf, &trees->nodes) {
		vec_for_each (each, &(*leaf)->threads) {
			const struct seen_process *seen = each->process->seen;
			uint64_t key = scramble_text(seen->state.pid, seen->run->host ?: "");
			const struct stack_node *node =
				hashmap_get(&processes, KEY(key)) ? *leaf : NULL;

			while (node && hashmap_add(&writer->named, KEY(node)))
				node = node->parent;
		}
	}
	hashmap_free(&processes, NULL);
}

static void write_frame(FILE *stream, const struct stack_node *node)
{
	/* The program's own lines are what a reader looks for, so those of packages are faint. */
	bool is_own = node->frame && !strstr(node->frame->file ?: "", "-packages/");

	markup(stream, "<code%s>%.200s</code>\n", is_own ? "" : " class=faint", node->text);
}

/* Writes the frames up to the next fork or leaf, and gives that. */
static const struct stack_node *write_run(struct tree_writer *writer, const struct stack_node *node)
{
	VEC(const struct stack_node *) run = { 0 };
	FILE *stream = writer->stream;

	for (;; node = node->children.items[0]) {
		if (node->text && !node->threads.len)
			*vec_push(&run) = node;
		if (node->children.len != 1)
			break;
	}

	size_t folded = run.len > FRAMES_UNFOLDED + 2 ? run.len - FRAMES_UNFOLDED : 0;
	size_t kept = ftell(stream) < writer->end ? MIN(folded, MAX_FOLDED) : 0;
	if (folded) {
		markup(stream, "<details><summary>%s</summary>",
		       count_phrase(folded, "outer frame").text);
		markup_left_out(stream, folded - kept, "frame");
	}
	for (size_t i = folded - kept; i < run.len; i++) {
		if (folded && i == folded)
			markup(stream, "</details>");
		write_frame(stream, run.items[i]);
	}
	vec_free(&run);
	return node;
}

static void write_branch(struct tree_writer *writer, const struct stack_node *node, size_t depth);

static void write_child(struct tree_writer *writer, const struct stack_node *child, size_t depth)
{
	FILE *stream = writer->stream;
	bool is_named = hashmap_get(&writer->named, KEY(child));
	char *crowd = stack_crowd_text(child);

	markup(stream, "<li%s><p class=\"crowd\">", is_named ? " class=named" : "");
	markup_bar(stream, (double)child->count / writer->total, 0);
	markup(stream, "<b>%.300s</b>", crowd);
	if (is_named)
		markup(stream, "<small><i class=\"sign %s\"></i>%s%s</small>", writer->state,
		       child->count > 1 ? "with a " : "", writer->state);
	markup(stream, "</p>\n");
	write_branch(writer, child, depth);
	markup(stream, "</li>\n");
	free(crowd);
}

/* The ways to named ranks come first. The smallest branch is kept too, since it is the odd one. */
static void write_fork(struct tree_writer *writer, const struct stack_node *fork, size_t depth)
{
	size_t threads = fork->count, branches = fork->children.len;

	markup(writer->stream, "<ul>\n");
	for (int named = 1; named >= 0 && depth < MAX_DEPTH; named--) {
		size_t shown = 0;

		vec_for_each (child, &fork->children) {
			bool has_room = ftell(writer->stream) < writer->end;
			bool is_last = child == &fork->children.items[fork->children.len - 1];

			if (!!hashmap_get(&writer->named, KEY(*child)) != named ||
			    !(named ? shown < (has_room ? MAX_NAMED_BRANCHES : 1)
				    : has_room && (shown < MAX_LARGEST_BRANCHES || is_last)))
				continue;
			write_child(writer, *child, depth + 1);
			shown++;
			branches--;
			threads -= (*child)->count;
		}
	}
	if (branches)
		markup(writer->stream,
		       "<li class=\"left-out\">%s with %s left out; <code>ncclbpf stacks</code> shows all</li>",
		       count_phrase(branches, "more way").text,
		       count_phrase(threads, "thread").text);
	markup(writer->stream, "</ul>\n");
}

static void write_branch(struct tree_writer *writer, const struct stack_node *node, size_t depth)
{
	node = write_run(writer, node);
	if (node->children.len) {
		write_fork(writer, node, depth);
		return;
	}

	char *activity = stack_leaf_text(node);
	if (*activity)
		markup(writer->stream, "<code class=\"activity\">%.300s</code>\n", activity);
	free(activity);
}

/* False, with nothing written, if no process has a stack. */
static bool write_trees(struct html_document *document, const struct stack_job *job,
			const struct finding *verdict, const char *caption)
{
	static const char *const headings[TREE_KIND_COUNT] = { "Main thread", "Other threads",
							       "Loaders" };
	FILE *stream = document->stream;
	struct tree_writer writer = { stream, .end = ftell(stream) + MAX_TREE_BYTES };
	struct stack_trees trees;

	stack_trees_build(job, &(struct tree_options){ 0 }, &trees);

	bool has_stacks = trees.nodes.len;
	find_named(&writer, &trees, verdict);
	if (has_stacks)
		section_begin(stream, "stacks", title);
	for (enum tree_kind kind = 0; kind < TREE_KIND_COUNT; kind++) {
		if (!(writer.total = trees.roots[kind].count))
			continue;

		char *crowd = stack_crowd_text(&trees.roots[kind]);
		markup(stream, "<div class=\"tree\"><h3>%s <small>%.300s</small></h3>\n",
		       headings[kind], crowd);
		write_branch(&writer, &trees.roots[kind], 0);
		markup(stream, "</div>\n");
		free(crowd);
	}
	if (has_stacks) {
		markup(stream, "<p class=\"caption\">%s</p>", caption);
		section_end(stream);
	}
	vec_for_each (gap, &trees.gaps) {
		char *crowd = stack_gap_crowd_text(gap);

		document_note(document, "%s %s: %s",
			      gap->has_stack ? "the stack of" : "no stack of", crowd, gap->text);
		free(crowd);
	}
	hashmap_free(&writer.named, NULL);
	stack_trees_free(&trees);
	return has_stacks;
}

/* The stacks that the recorder read last, put in the form of a snapshot's so that they merge. */
static bool write_last_stacks(struct html_document *document, const struct judged_job *job)
{
	struct recorded_process {
		struct run run;
		struct seen_process seen;
		struct thread_stack thread;
	} *all = xcalloc(job->toll->ranks.len + 1, sizeof(*all)), *next = all;
	struct stack_job recorded = { .name = "", .has_ranks = true };

	vec_for_each (death, &job->toll->ranks) {
		struct rank_id who = history_id(death->history, death->part->host);

		if (!thread_call_stack(&death->history->thread))
			continue;
		next->run.host = (char *)who.host;
		next->seen.run = &next->run;
		next->thread = death->history->thread;
		next->thread.tid = next->seen.state.pid = who.pid;
		next->seen.state.stacks = (thread_stack_list){ &next->thread, 1, 1 };
		*vec_push(&recorded.processes) =
			(struct job_process){ &next++->seen, leading_rank(&who), false };
	}

	bool has_stacks = write_trees(
		document, &recorded, job->verdict,
		"The outermost frame is first. These are the last stacks that the recorder read, each some time before its rank's end.");
	vec_free(&recorded.processes);
	free(all);
	return has_stacks;
}

void write_hang_stacks(struct html_document *document, const struct judged_job *job)
{
	/* A snapshot that was taken after a death lacks the rank that matters. */
	bool last_first = job->toll && (!job->processes || job->verdict->kind == FINDING_DIED);

	if (last_first && write_last_stacks(document, job))
		return;
	if (job->processes &&
	    write_trees(document, job->processes, job->verdict, "The outermost frame is first."))
		return;
	section_empty(document->stream, "stacks", title,
		      job->processes ? "The snapshots hold no stack; the notes below say why."
		      : job->toll    ? "The recorder kept no snapshot of it, and no Python stack."
				     : "No process of a job was seen.");
}
