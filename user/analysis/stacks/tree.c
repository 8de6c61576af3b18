#include "analysis/stacks/tree.h"
#include "model/whereabouts.h"
#include <ctype.h>

struct tree_builder {
	const struct tree_options *options;
	struct stack_trees *trees;
	struct hashmap children; /* by parent and text */
	struct hashmap ends;	 /* of stacks that were followed before, by their start and ids */
	struct hashmap gaps;	 /* their places in the list, from 1 */
};

/* Takes the text over. */
static struct stack_node *step(struct tree_builder *builder, struct stack_node *parent, char *text,
			       const struct stack_frame *frame)
{
	char *key = xasprintf("%p%c%s", (void *)parent, frame ? '+' : '-', text);
	struct stack_node **child =
		(struct stack_node **)hashmap_slot(&builder->children, TEXT_KEY(key));

	free(key);
	if (*child) {
		free(text);
		return *child;
	}
	*child = xcalloc(1, sizeof(**child));
	**child = (struct stack_node){ parent, .text = text, .frame = frame };
	*vec_push(&parent->children) = *vec_push(&builder->trees->nodes) = *child;
	return *child;
}

/* Hosts may keep the same code in different folders, so those are left out, but for a package's. */
static char *node_text(const struct stack_frame *frame)
{
	static const char packages[] = "-packages/";
	const char *installed = frame->module ? NULL : strstr(frame->file ?: "", packages);

	if (installed)
		return xasprintf("%s (%s:%d)", frame->function ?: "??",
				 installed + strlen(packages), frame->line);
	if (!frame->module || (!frame->function && !frame->file))
		return frame_text(frame);

	char *plain = frame_text(frame);
	char *text = frame->file ? xasprintf("%s in %s", plain, frame->module)
				 : xasprintf("%s (%s)", plain, frame->module);
	free(plain);
	return text;
}

static struct stack_node *follow_frames(struct tree_builder *builder, struct stack_node *node,
					const struct call_stack *stack, size_t count)
{
	if (count == stack->frames.len && !stack->complete)
		node = step(builder, node, xstrdup("(frames outside of this are not known)"), NULL);
	while (count--)
		node = step(builder, node, node_text(&stack->frames.items[count]),
			    &stack->frames.items[count]);
	return node;
}

/* Ranks in one place share their stacks, so each pair of stacks is followed once. */
static struct stack_node *follow(struct tree_builder *builder, struct stack_node *node,
				 const struct thread_stack *thread)
{
	const struct call_stack *stack = thread_call_stack(thread);
	const struct call_stack *inner =
		builder->options->native && stack != thread->native ? thread->native : NULL;
	const uint64_t key[] = { (uintptr_t)node, stack->id, inner ? inner->id : 0 };
	void **end = hashmap_slot(&builder->ends, KEY(key));

	if (*end)
		return *end;
	node = follow_frames(builder, node, stack, stack->frames.len);
	if (inner) {
		const struct stack_frame *interpreter = call_stack_find(inner, "_PyEval_EvalFrame");

		node = follow_frames(builder, node, inner,
				     interpreter ? (size_t)(interpreter - inner->frames.items)
						 : inner->frames.len);
	}
	return *end = node;
}

/* The threads of a pool differ in a number at the end. */
static struct stack_node *name_thread(struct tree_builder *builder, struct stack_node *node,
				      const char *lead, const struct thread_stack *thread)
{
	const char *name = thread->name ?: "";
	int length = strlen(name);

	while (length && isdigit((unsigned char)name[length - 1]))
		length--;
	node = step(builder, node,
		    xasprintf("%sthread \"%.*s%s\"", lead, length, name, name[length] ? "*" : ""),
		    NULL);
	node->starts_thread = true;
	return node;
}

/* A leaf's threads may differ in the object of their call, as each has a socket of its own. */
static void end_path(struct tree_builder *builder, struct stack_node *node,
		     const struct job_process *process, const struct thread_stack *thread)
{
	const struct stack_frame *call = gpu_library_call(thread->native);
	enum run_state state = process->seen->state.state;

	node = step(builder, node,
		    xasprintf("%d %d%d%d%d %s %s", run_state_is_halted(state) ? state : RUN_RUNNING,
			      thread->running && !call, thread->holds_gil, thread->torn && !thread->python,
			      thread->waits_for != 0, call ? call->function : "",
			      call && !thread->object ? "" : thread->system_call ?: ""),
		    NULL);
	*vec_push(&node->threads) = (struct tree_thread){ process, thread };
	node->count++;
}

static void add_gap(struct tree_builder *builder, const struct job_process *process, bool has_stack,
		    const char *code, const char *text)
{
	struct phrase key = phrase("%d%d%s", has_stack, process->is_loader, code);
	uintptr_t *place = (uintptr_t *)hashmap_slot(&builder->gaps, TEXT_KEY(key.text));

	if (!*place) {
		*vec_push(&builder->trees->gaps) =
			(struct stack_gap){ code, text, .has_stack = has_stack };
		*place = builder->trees->gaps.len;
	}
	vec_push(&builder->trees->gaps.items[*place - 1].processes)->process = process;
}

static void explain_gaps(struct tree_builder *builder, const struct job_process *process,
			 bool has_stack)
{
	const struct process_state *state = &process->seen->state;

	vec_for_each (note, &state->stack_notes)
		add_gap(builder, process, has_stack, note->code, note->text);
	if (has_stack || state->stack_notes.len)
		return;
	if (state->state == RUN_EXITED)
		add_gap(builder, process, false, "exited", "it has exited");
	else if (state->problem.text)
		add_gap(builder, process, false, state->problem.code, state->problem.text);
	else if (process->is_loader && !state->stacks.len)
		return; /* those of a rank that moves are not looked at */
	else if (state->stacks.len)
		add_gap(builder, process, false, "stack-unread",
			"its main thread's could not be read");
	else
		add_gap(builder, process, false, "stack-lost",
			"its snapshot has none: their lines were lost, or an earlier ncclbpf took it");
}

static void add_process(struct tree_builder *builder, const struct job_process *process)
{
	const struct process_state *state = &process->seen->state;
	const struct thread_stack *telling = telling_thread(state),
				  *main_thread = state->stacks.items;
	struct stack_node *roots = builder->trees->roots;

	explain_gaps(builder, process, telling);
	if (telling) {
		struct stack_node *node =
			follow(builder, &roots[process->is_loader ? TREE_LOADERS : TREE_MAIN],
			       main_thread);

		if (builder->options->all_threads)
			telling = main_thread;
		if (telling != main_thread)
			node = follow(builder, name_thread(builder, node, "waits for ", telling),
				      telling);
		end_path(builder, node, process, telling);
	}
	vec_for_each (thread, &state->stacks) {
		if (!builder->options->all_threads || thread->tid == state->pid)
			continue;

		struct stack_node *node = name_thread(
			builder, &roots[process->is_loader ? TREE_LOADERS : TREE_OTHER_THREADS], "",
			thread);
		end_path(builder,
			 thread_call_stack(thread)
				 ? follow(builder, node, thread)
				 : step(builder, node, xstrdup("(no stack)"), NULL),
			 process, thread);
	}
}

static int compare_nodes(const void *left, const void *right)
{
	const struct stack_node *a = *(struct stack_node *const *)left,
				*b = *(struct stack_node *const *)right;

	return COMPARE(b->count, a->count) ?: strverscmp(a->text, b->text);
}

void stack_trees_build(const struct stack_job *job, const struct tree_options *options,
		       struct stack_trees *trees)
{
	struct tree_builder builder = { options, .trees = trees };

	*trees = (struct stack_trees){ 0 };
	vec_for_each (process, &job->processes)
		add_process(&builder, process);
	for (size_t i = trees->nodes.len; i--;) {
		struct stack_node *node = trees->nodes.items[i];

		node->parent->count += node->count;
		vec_sort(&node->children, compare_nodes);
	}
	for (size_t i = 0; i < TREE_KIND_COUNT; i++)
		vec_sort(&trees->roots[i].children, compare_nodes);
	hashmap_free(&builder.children, NULL);
	hashmap_free(&builder.ends, NULL);
	hashmap_free(&builder.gaps, NULL);
}

void stack_trees_free(struct stack_trees *trees)
{
	vec_for_each (node, &trees->nodes) {
		vec_free(&(*node)->children);
		vec_free(&(*node)->threads);
		free((*node)->text);
		free(*node);
	}
	for (size_t i = 0; i < TREE_KIND_COUNT; i++)
		vec_free(&trees->roots[i].children);
	vec_for_each (gap, &trees->gaps)
		vec_free(&gap->processes);
	vec_free(&trees->gaps);
	vec_free(&trees->nodes);
}
