#include "records/failures.h"
#include "base/text.h"
#include <regex.h>
#include <string.h>

/* In each, the first group is the host and the second the message. */
static struct pattern {
	const char *word; /* that the line must hold, which spares most lines the expression */
	const char *expression;
	regex_t compiled;
	bool is_compiled;
} patterns[] = {
#define PATTERN(word_, expression_)                          \
	{                                                    \
		.word = (word_), .expression = (expression_) \
	}
	PATTERN("pdsh@", "^pdsh@[^ ]+: ([^ ]+): (.+)"),
	PATTERN("clush: ", "^clush: ([^ :]+)[ ()0-9]*: (exited with .+|command timeout)"),
	PATTERN("srun: error", "^srun: error: ([^ ]+): (tasks? [0-9].+)"),
	PATTERN("srun: error", "^srun: error: .* failed on node ([^ ]+): (.+)"),
	PATTERN("srun: error", "^srun: error: Node failure on ([^ ]+)()"),
	PATTERN("Error from server", "^Error from server.* pods? \"([^\"]+)\" (.+)"),
	PATTERN("ssh: ", "ssh: connect to host ([^ ]+) port [0-9]+: (.+)"),
	PATTERN("ssh: ", "ssh: Could not resolve hostname ([^ ]+): (.+)"),
	PATTERN("ncclbpf: ", "^ *([^ ]+): ([a-z]*sh: .*ncclbpf: .+)"),
	PATTERN("sudo: ", "^ *([^ ]+): (sudo: .*(required|not found))"),
};

static char *clean_part(const char *line, regmatch_t part)
{
	char *raw = xasprintf("%.*s", (int)(part.rm_eo - part.rm_so), line + part.rm_so);
	char *clean = text_clean(raw);

	free(raw);
	return clean;
}

bool failure_parse(const char *line, struct failed_host *failure)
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
		failure->host = clean_part(line, parts[1]);
		failure->message = clean_part(line, parts[parts[2].rm_eo > parts[2].rm_so ? 2 : 0]);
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
