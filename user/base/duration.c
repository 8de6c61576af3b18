#include "base/duration.h"
#include <inttypes.h>
#include <math.h>

/* The largest first. */
static const struct {
	uint64_t ns;
	const char *names[2];
} units[] = {
	{ NS_PER_DAY, { "d", "days" } },   { NS_PER_HOUR, { "h", "hours" } },
	{ NS_PER_MINUTE, { "m", "min" } }, { NS_PER_SEC, { "s", "sec" } },
	{ NS_PER_MS, { "ms", "msec" } },
};

static bool is_name_of(size_t unit, const char *word, size_t length)
{
	for (size_t i = 0; i < ARRAY_LEN(units[unit].names); i++) {
		const char *name = units[unit].names[i];

		if (strlen(name) == length && !strncmp(word, name, length))
			return true;
	}
	return false;
}

double duration_parse(const char *text, uint64_t bare_ns)
{
	char *end;
	double bare = strtod(text, &end), sum = 0;
	size_t unit = 0;

	if (end > text && !*end)
		return bare * bare_ns;
	/* Units must get smaller, since 1m30m is more likely a slip than a sum. */
	do {
		double number = strtod(text, &end);
		size_t length = strcspn(end, "0123456789.");

		if (end == text || end != text + strspn(text, "0123456789."))
			return NAN;
		while (unit < ARRAY_LEN(units) && !is_name_of(unit, end, length))
			unit++;
		if (unit == ARRAY_LEN(units))
			return NAN;
		sum += number * units[unit++].ns;
		text = end + length;
	} while (*text);
	return sum;
}

struct label duration_text(uint64_t ns)
{
	size_t unit = 0;

	while (unit + 1 < ARRAY_LEN(units) && ns % units[unit].ns)
		unit++;
	return text_label("%" PRIu64 "%s", ns / units[unit].ns, ns ? units[unit].names[0] : "");
}
