#include "records/failures.h"
#include "base/text.h"
#include <ctype.h>
#include <regex.h>
#include <string.h>

enum { MAX_HOSTS_IN_SET = 1 << 16 };

/* In each, the first group is the host, or a set of them, and the second the message. */
static struct pattern {
	const char *word; /* that the line must hold, which spares most lines the expression */
	const char *expression;
	bool is_unreachable;
	regex_t compiled;
	bool is_compiled;
} patterns[] = {
#define UNREACHABLE(word_, expression_)                                              \
	{                                                                            \
		.word = (word_), .expression = (expression_), .is_unreachable = true \
	}
#define FAILED(word_, expression_)                           \
	{                                                    \
		.word = (word_), .expression = (expression_) \
	}
	/* ssh keeps the status 255 for its own errors. */
	UNREACHABLE("pdsh@", "^pdsh@[^ ]+: ([^ ]+): (ssh exited with exit code 255|connect.*)"),
	FAILED("pdsh@", "^pdsh@[^ ]+: ([^ ]+): (.+)"),
	UNREACHABLE("clush: ", "^clush: ([^ :]+)[ ()0-9]*: (exited with exit code 255)"),
	FAILED("clush: ", "^clush: ([^ :]+)[ ()0-9]*: (exited with .+|command timeout)"),
	FAILED("srun: error", "^srun: error: ([^ ]+): (tasks? [0-9].+)"),
	UNREACHABLE(
		"srun: error",
		"^srun: error: .* failed on node ([^ ]+): (Communication conn.+|Socket timed.+)"),
	FAILED("srun: error", "^srun: error: .* failed on node ([^ ]+): (.+)"),
	UNREACHABLE("srun: error", "^srun: error: Node failure on ([^ ]+)()"),
	UNREACHABLE("\"https://",
		    "Get \"https://\\[?([^]/\"]+)]?:[0-9]+/containerLogs/[^\"]*\": (.+)"),
	UNREACHABLE("dialing backend",
		    "error dialing backend: dial tcp \\[?([^] ]+)]?:[0-9]+: (.+)"),
	FAILED("Error from server", "^Error from server.* pods? \"([^\"]+)\" (.+)"),
	FAILED("upgrade connection", "^ *([^ ]+): (error: .*unable to upgrade connection.*)"),
	UNREACHABLE("ssh: ", "ssh: connect to host ([^ ]+) port [0-9]+: (.+)"),
	FAILED("ssh: ", "ssh: Could not resolve hostname ([^ ]+): (.+)"),
	FAILED("ncclbpf: ", "^ *([^ ]+): ([a-z]*sh: .*ncclbpf: .+)"),
	FAILED("sudo: ", "^ *([^ ]+): (sudo: .*(required|not found))"),
};

static char *clean_part(const char *line, regmatch_t part)
{
	char *raw = xasprintf("%.*s", (int)(part.rm_eo - part.rm_so), line + part.rm_so);
	char *clean = text_clean(raw);

	free(raw);
	return clean;
}

static void add_failure(failure_list *failures, char *host, const struct failed_host *like)
{
	*vec_push(failures) =
		(struct failed_host){ host, xstrdup(like->message), like->is_unreachable };
}

/* A name with brackets, as in n[03-05,9]-ib. Any further brackets stay as they are. */
static void add_hosts(failure_list *failures, const char *name, int length,
		      const struct failed_host *like)
{
	const char *open = memchr(name, '[', length), *end = name + length;
	const char *close = open ? memchr(open, ']', end - open) : NULL;

	if (!close || open + 1 + strspn(open + 1, "0123456789,-") != close || !isdigit(open[1])) {
		add_failure(failures, xasprintf("%.*s", length, name), like);
		return;
	}
	for (char *at = (char *)open + 1; isdigit(*at); at += *at == ',') {
		int width = strspn(at, "0123456789");
		unsigned long first = strtoul(at, &at, 10);
		unsigned long last =
			*at == '-' && isdigit(at[1]) ? strtoul(at + 1, &at, 10) : first;

		for (; first <= last && failures->len < MAX_HOSTS_IN_SET; first++)
			add_failure(failures,
				    xasprintf("%.*s%0*lu%.*s", (int)(open - name), name, width,
					      first, (int)(end - close - 1), close + 1),
				    like);
	}
}

/* Slurm and clush write many hosts as "n[3-5,9],gpu7". */
static void add_set(failure_list *failures, const struct failed_host *set)
{
	const char *name = set->host;
	bool in_brackets = false;

	for (const char *at = name; *name; at++) {
		in_brackets = *at == '[' || (in_brackets && *at != ']');
		if (*at && (*at != ',' || in_brackets))
			continue;
		add_hosts(failures, name, at - name, set);
		name = at + (*at == ',');
	}
}

bool failures_parse(const char *line, failure_list *failures)
{
	for (struct pattern *pattern = patterns; pattern < patterns + ARRAY_LEN(patterns);
	     pattern++) {
		regmatch_t parts[3];

		if (!strstr(line, pattern->word))
			continue;
		if (!pattern->is_compiled)
			pattern->is_compiled =
				!regcomp(&pattern->compiled, pattern->expression, REG_EXTENDED);
		if (!pattern->is_compiled ||
		    regexec(&pattern->compiled, line, ARRAY_LEN(parts), parts, 0))
			continue;

		struct failed_host set = {
			clean_part(line, parts[1]),
			clean_part(line, parts[parts[2].rm_eo > parts[2].rm_so ? 2 : 0]),
			pattern->is_unreachable,
		};
		add_set(failures, &set);
		free(set.host);
		free(set.message);
		return true;
	}
	return false;
}

size_t line_origin(const char *line, size_t length, const char **origin)
{
	static const char pod[] = "[pod/";
	const char *end = line + length, *stop;

	while (line < end && *line == ' ')
		line++;
	*origin = line;
	if ((size_t)(end - line) > strlen(pod) && !memcmp(line, pod, strlen(pod))) {
		*origin += strlen(pod);
		stop = memchr(*origin, '/', end - *origin);
		return stop ? stop - *origin : 0;
	}
	stop = memchr(line, ' ', end - line);
	return stop && stop > line && stop[-1] == ':' ? stop - line - 1 : 0;
}
