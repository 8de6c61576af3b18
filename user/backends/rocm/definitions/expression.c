#include "backends/rocm/definitions/expression.h"
#include <string.h>

#define DIGITS "0123456789"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz" CAPITALS DIGITS

/* Any other token is its own character. */
enum { TOKEN_END = 0, TOKEN_NAME = 256, TOKEN_NUMBER };
enum { QUOTED_MAX = 40 };

static const char *const reductions[] = { "sum", "min", "max", "avr", NULL };
static const char *const resolutions[] = { "NONE", "LOW_RES", "HIGH_RES", NULL };
const char *const dimension_names[DIMENSION_COUNT + 1] = {
	"DIMENSION_XCC",	  "DIMENSION_AID", "DIMENSION_SHADER_ENGINE", "DIMENSION_AGENT",
	"DIMENSION_SHADER_ARRAY", "DIMENSION_WGP", "DIMENSION_INSTANCE",
};

static const char one_line[] = "put it on one line, or fold it with >- and indent its lines alike";
static const char reduce_usage[] = "write reduce(X,sum) or reduce(X,sum,[DIMENSION_XCC])";
static const char select_usage[] = "write select(X,[DIMENSION_XCC=[0,1]])";
static const char accumulate_usage[] = "write accumulate(NAME,HIGH_RES), with one counter's name";

struct parser {
	struct expression *expression;
	const char *text;
	int token;
	unsigned start, end; /* of the token */
	bool after_newline, truncated, failed;
	unsigned nesting;
};

static void add_problem(struct parser *parser, bool is_error, char *cause, const char *remedy)
{
	if (parser->failed) {
		free(cause);
		return;
	}
	*vec_push(&parser->expression->problems) =
		(struct expression_problem){ is_error, parser->start, cause, remedy };
	parser->failed = is_error;
}

/* After the first error there are no more tokens, so every rule unwinds by itself. */
static void fail(struct parser *parser, char *cause, const char *remedy)
{
	add_problem(parser, true, cause, remedy);
	parser->token = TOKEN_END;
}

#define TOKEN_TEXT(parser) \
	(int)MIN((parser)->end - (parser)->start, QUOTED_MAX), (parser)->text + (parser)->start

static void fail_expecting(struct parser *parser, const char *wanted, const char *remedy)
{
	if (parser->token == TOKEN_END)
		fail(parser, xasprintf("the expression ends where %s is expected", wanted), remedy);
	else
		fail(parser,
		     xasprintf("the expression has '%.*s' where %s is expected", TOKEN_TEXT(parser),
			       wanted),
		     remedy);
}

static size_t number_length(const char *text)
{
	size_t length = strspn(text, DIGITS);

	if (text[length] == '.')
		length += 1 + strspn(text + length + 1, DIGITS);
	if (!length || (length == 1 && *text == '.'))
		return 0;
	if (text[length] == 'e' || text[length] == 'E') {
		size_t sign = text[length + 1] == '+' || text[length + 1] == '-';
		size_t exponent = strspn(text + length + 1 + sign, DIGITS);

		length += exponent ? 1 + sign + exponent : 0;
	}
	return length;
}

/* A//B and A // 2 are Python's integer division more often than they are remarks. */
static void skip_comment(struct parser *parser)
{
	const char *body = parser->text + parser->start + 2, *word = body + strspn(body, " \t");
	size_t length = strcspn(word, "\n");

	if (parser->start && length &&
	    (strspn(word, CAPITALS DIGITS) == length ||
	     (word == body && parser->start == parser->end)))
		add_problem(parser, false,
			    xstrdup("ROCm reads // as the start of a comment, not as a division"),
			    "divide with one /, or move the remark to the description");
	parser->start = word + length - parser->text;
}

/* ROCm's grammar has no line breaks: it stops at the first, and keeps what is complete by then. */
static void check_line_break(struct parser *parser)
{
	if (!parser->after_newline || parser->token == TOKEN_END || parser->truncated)
		return;
	if (parser->nesting || parser->token > 0xff || !strchr("+-*/", parser->token)) {
		fail(parser, xstrdup("ROCm cannot read an expression that has a line break"),
		     one_line);
		return;
	}
	parser->truncated = true;
	add_problem(parser, false, xstrdup("ROCm reads only the first line of this expression"),
		    one_line);
}

static void advance(struct parser *parser)
{
	const char *next;
	size_t length;

	if (parser->failed)
		return;
	parser->after_newline = false;
	for (parser->start = parser->end;;) {
		next = parser->text + parser->start;
		if (next[0] == '/' && next[1] == '/') {
			skip_comment(parser);
		} else if (*next == ' ' || *next == '\t' || *next == '\n') {
			parser->after_newline |= *next == '\n';
			parser->start++;
		} else {
			break;
		}
	}
	if ((length = number_length(next))) {
		parser->token = TOKEN_NUMBER;
	} else if ((length = strspn(next, NAME_CHARACTERS))) {
		parser->token = TOKEN_NAME;
	} else {
		parser->token = (unsigned char)*next;
		/* A whole UTF-8 character, for the message. */
		for (length = *next != '\0'; length && (next[length] & 0xc0) == 0x80;)
			length++;
	}
	parser->end = parser->start + length;
	if (parser->token && parser->token <= 0xff && !strchr("+-*/()[],=:", parser->token))
		fail(parser,
		     xasprintf("'%.*s' has no meaning in an expression", TOKEN_TEXT(parser)),
		     "the operators are + - * /, in ASCII");
	check_line_break(parser);
}

static bool accept(struct parser *parser, int token)
{
	if (parser->token != token)
		return false;
	advance(parser);
	return true;
}

static void expect(struct parser *parser, char token, const char *remedy)
{
	if (!accept(parser, token))
		fail_expecting(parser, (char[]){ '\'', token, '\'', '\0' }, remedy);
}

static bool token_is(const struct parser *parser, const char *word)
{
	return parser->token == TOKEN_NAME && parser->end - parser->start == strlen(word) &&
	       !strncmp(parser->text + parser->start, word, strlen(word));
}

static unsigned expect_word(struct parser *parser, const char *const *words, const char *wanted,
			    const char *remedy)
{
	for (unsigned i = 0; words[i]; i++) {
		if (token_is(parser, words[i])) {
			advance(parser);
			return i;
		}
	}
	fail_expecting(parser, wanted, remedy);
	return 0;
}

static unsigned expect_dimension(struct parser *parser)
{
	return expect_word(parser, dimension_names, "a dimension",
			   "write DIMENSION_ and one of XCC, AID, SHADER_ENGINE, AGENT, "
			   "SHADER_ARRAY, WGP, INSTANCE");
}

static unsigned add_term(struct parser *parser, struct term term)
{
	*vec_push(&parser->expression->terms) = term;
	return parser->expression->terms.len - 1;
}

static char *copy_token(const struct parser *parser)
{
	return xasprintf("%.*s", (int)(parser->end - parser->start), parser->text + parser->start);
}

/* ROCm's scanner takes any decimal notation, and then converts it with atoi(). */
static unsigned parse_number(struct parser *parser)
{
	char *text = copy_token(parser);
	struct term term = { TERM_NUMBER, parser->start, .number = strtod(text, NULL) };
	int32_t misread = (int32_t)strtol(text, NULL, 10);

	if (misread != term.number)
		add_problem(
			parser, false,
			xasprintf("ROCm reads %.*s as %d", TOKEN_TEXT(parser), misread),
			term.number > INT32_MAX
				? "write it as a product of whole numbers below 2147483648"
				: "use whole numbers in plain digits: X/2 for X*0.5, 1000 for 1e3");
	if (parser->text[parser->end] && strchr(NAME_CHARACTERS, parser->text[parser->end]))
		fail(parser, xasprintf("letters follow the number %.*s", TOKEN_TEXT(parser)),
		     "write numbers in decimal, and multiply with *");
	free(text);
	advance(parser);
	return add_term(parser, term);
}

static unsigned parse_sum(struct parser *parser);

static unsigned parse_reduce(struct parser *parser, unsigned offset)
{
	struct term term = { TERM_REDUCE, offset, .left = parse_sum(parser) };

	expect(parser, ',', reduce_usage);
	term.reduction = expect_word(parser, reductions, "a reduction",
				     "use sum, min, max or avr (the average)");
	term.folded_bits = UINT64_MAX;
	if (accept(parser, ',')) {
		term.folded_bits = 0;
		expect(parser, '[', reduce_usage);
		do
			term.folded_bits |= dimension_mask(expect_dimension(parser));
		while (accept(parser, ','));
		expect(parser, ']', reduce_usage);
	}
	return add_term(parser, term);
}

/* ROCm scans "0,1,2" as one token, so it may hold no blanks. */
static uint64_t parse_positions(struct parser *parser)
{
	uint64_t positions = 0;

	for (unsigned end = 0; !parser->failed;) {
		const char *digits = parser->text + parser->start;
		unsigned long position = strtoul(digits, NULL, 10);

		if (parser->token != TOKEN_NUMBER || position >= DIMENSION_POSITIONS ||
		    strspn(digits, DIGITS) != parser->end - parser->start)
			fail_expecting(parser, "an index from 0 to 63", select_usage);
		else if (end && parser->start != end + 1)
			fail(parser, xstrdup("ROCm cannot read blanks in a list of indexes"),
			     "write [0,1], not [0, 1]");
		else
			positions |= UINT64_C(1) << position;
		end = parser->end;
		advance(parser);
		if (parser->token == ':')
			fail(parser, xstrdup("ROCm cannot evaluate a range of indexes"),
			     "list each one: [0,1,2], not [0:2]");
		if (!accept(parser, ','))
			break;
	}
	return positions;
}

static unsigned parse_select(struct parser *parser, unsigned offset)
{
	unsigned operand = parse_sum(parser), seen = 0;

	expect(parser, ',', select_usage);
	expect(parser, '[', select_usage);
	do {
		struct term term = { TERM_SELECT, offset, .left = operand };

		term.dimension = expect_dimension(parser);
		if (seen & 1U << term.dimension)
			fail(parser,
			     xasprintf("select() names %s twice", dimension_names[term.dimension]),
			     "list all its indexes at once, as in [0,1]");
		seen |= 1U << term.dimension;
		expect(parser, '=', select_usage);
		expect(parser, '[', select_usage);
		term.positions = parse_positions(parser);
		expect(parser, ']', select_usage);
		operand = add_term(parser, term);
	} while (accept(parser, ','));
	expect(parser, ']', select_usage);
	return operand;
}

static unsigned parse_name(struct parser *parser)
{
	struct term term = { TERM_NAME, parser->start, .name = copy_token(parser) };

	if (!expression_is_name(term.name))
		fail_expecting(parser, "a counter's name", accumulate_usage);
	else if (parser->text[parser->end + strspn(parser->text + parser->end, " \t")] == '(')
		fail(parser, xasprintf("there is no function '%.*s'", TOKEN_TEXT(parser)),
		     "the functions are reduce, select and accumulate, as in reduce(X,max)");
	else if (parser->text[parser->end] == '[')
		fail(parser, xasprintf("an index follows the name '%.*s'", TOKEN_TEXT(parser)),
		     "to take one instance, write select(NAME,[DIMENSION_INSTANCE=[0]])");
	advance(parser);
	return add_term(parser, term);
}

static unsigned parse_accumulate(struct parser *parser, UNUSED unsigned offset)
{
	unsigned name = parse_name(parser);

	parser->expression->terms.items[name].in_accumulate = true;
	expect(parser, ',', accumulate_usage);
	if (expect_word(parser, resolutions, "a resolution", "use NONE, LOW_RES or HIGH_RES"))
		parser->expression->terms.items[name].kind = TERM_ACCUMULATE;
	return name;
}

static unsigned parse_group(struct parser *parser, UNUSED unsigned offset)
{
	return parse_sum(parser);
}

static const struct operator_function {
	const char *name, *usage;
	unsigned (*parse_arguments)(struct parser *parser, unsigned offset);
} group = { "", "close each parenthesis, and join operands with + - * /", parse_group },
  functions[] = {
	  { "reduce", reduce_usage, parse_reduce },
	  { "select", select_usage, parse_select },
	  { "accumulate", accumulate_usage, parse_accumulate },
  };

static unsigned parse_parentheses(struct parser *parser, const struct operator_function *function)
{
	unsigned offset = parser->start, result = 0;

	if (++parser->nesting > EXPRESSION_MAX_NESTING)
		fail(parser,
		     xasprintf("parentheses nest deeper than the limit of %d",
			       EXPRESSION_MAX_NESTING),
		     "move a part into a counter of its own");
	if (function != &group)
		advance(parser);
	expect(parser, '(', function->usage);
	if (!parser->failed)
		result = function->parse_arguments(parser, offset);
	parser->nesting--;
	expect(parser, ')', function->usage);
	return result;
}

static unsigned parse_operand(struct parser *parser)
{
	if (parser->after_newline && parser->token != TOKEN_END && !parser->truncated)
		fail(parser, xstrdup("ROCm cannot read an expression that has a line break"),
		     one_line);
	for (size_t i = 0; i < ARRAY_LEN(functions); i++)
		if (token_is(parser, functions[i].name))
			return parse_parentheses(parser, &functions[i]);
	if (parser->token == '(')
		return parse_parentheses(parser, &group);
	if (parser->token == TOKEN_NUMBER)
		return parse_number(parser);
	if (parser->token == TOKEN_NAME)
		return parse_name(parser);
	fail_expecting(parser, "a name, a number or '('",
		       parser->token == '-' ? "ROCm has no negative sign: write (0-X)"
					    : "give each operator two operands");
	return 0;
}

static unsigned parse_chain(struct parser *parser, int first, int second,
			    unsigned (*parse_part)(struct parser *parser))
{
	unsigned left = parse_part(parser);

	while (parser->token == first || parser->token == second) {
		struct term term = { TERM_BINARY, parser->start, left, .symbol = parser->token };

		advance(parser);
		term.right = parse_part(parser);
		left = add_term(parser, term);
	}
	return left;
}

static unsigned parse_product(struct parser *parser)
{
	return parse_chain(parser, '*', '/', parse_operand);
}

static unsigned parse_sum(struct parser *parser)
{
	return parse_chain(parser, '+', '-', parse_product);
}

static void free_terms(struct expression *expression)
{
	vec_for_each (term, &expression->terms)
		if (term->kind == TERM_NAME || term->kind == TERM_ACCUMULATE)
			free(term->name);
	vec_free(&expression->terms);
}

void expression_parse(struct expression *expression, const char *text)
{
	struct parser parser = { expression, .text = text };

	*expression = (struct expression){ 0 };
	if (strlen(text) > EXPRESSION_MAX_BYTES)
		fail(&parser,
		     xasprintf("the expression is longer than the limit of %d bytes",
			       EXPRESSION_MAX_BYTES),
		     "move a part into a counter of its own");
	advance(&parser);
	parse_sum(&parser);
	if (parser.token != TOKEN_END)
		fail_expecting(
			&parser, "an operator",
			"ROCm would drop the rest: add the operator, or remove what is extra");
	if (parser.failed)
		free_terms(expression);
}

void expression_free(struct expression *expression)
{
	free_terms(expression);
	vec_for_each (problem, &expression->problems)
		free(problem->cause);
	vec_free(&expression->problems);
}

bool expression_is_name(const char *text)
{
	for (size_t i = 0; i < ARRAY_LEN(functions); i++)
		if (!strcmp(text, functions[i].name))
			return false;
	return *text && !strchr(DIGITS, *text) && !text[strspn(text, NAME_CHARACTERS)];
}
