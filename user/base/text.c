#include "base/text.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistr.h>

static bool is_harmless(ucs4_t code)
{
	bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
	bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);

	return !control && !reorders;
}

void text_clean_into(char *clean, size_t size, const char *raw)
{
	size_t used = 0;

	/* Nearly all text is printable ASCII throughout. */
	for (; *raw >= ' ' && *raw <= '~' && used + 1 < size; raw++)
		clean[used++] = *raw;
	while (*raw) {
		ucs4_t code;
		int width = u8_strmbtouc(&code, (const uint8_t *)raw);
		bool keep = width > 0 && is_harmless(code);

		if (used + (keep ? width : 4) >= size)
			break;
		if (keep) {
			memcpy(clean + used, raw, width);
			used += width;
			raw += width;
		} else {
			used += sprintf(clean + used, "\\x%02x", (unsigned char)*raw++);
		}
	}
	clean[used] = '\0';
}

char *text_clean(const char *raw)
{
	size_t size = 4 * strlen(raw) + 1;
	char *clean = xcalloc(size, 1);

	text_clean_into(clean, size, raw);
	return xreallocarray(clean, strlen(clean) + 1, 1);
}

struct label text_label(const char *format, ...)
{
	struct label label;
	va_list args;

	va_start(args, format);
	vsnprintf(label.text, sizeof(label.text), format, args);
	va_end(args);
	return label;
}

/* Not printf's ' flag: the output must not depend on the locale. */
struct label text_grouped(double value, int decimals)
{
	struct label plain = text_label("%.*f", decimals, value), grouped = { 0 };
	size_t whole = strcspn(plain.text, "."), first_digit = plain.text[0] == '-', used = 0;

	for (size_t i = 0; plain.text[i] && used + 2 < sizeof(grouped.text); i++) {
		if (i > first_digit && i < whole && (whole - i) % 3 == 0)
			grouped.text[used++] = ',';
		grouped.text[used++] = plain.text[i];
	}
	return grouped;
}

/* A value that would be rounded up to a whole `step` takes the next unit too. */
static struct scaled scale(double value, double step, const char *const *units)
{
	struct scaled scaled = { value, *units, .is_whole = true };

	while (scaled.value >= step - 0.05 && *++units)
		scaled = (struct scaled){ scaled.value / step, *units, .is_whole = false };
	return scaled;
}

struct scaled scale_bytes(double bytes)
{
	return scale(bytes, 1024, (const char *[]){ "B", "KiB", "MiB", "GiB", "TiB", "PiB", NULL });
}

struct scaled scale_duration(double ns)
{
	return scale(ns, 1000, (const char *[]){ "nsec", "usec", "msec", "sec", NULL });
}

struct scaled scale_bandwidth(double bytes_per_second)
{
	return scale(bytes_per_second, 1000,
		     (const char *[]){ "B/s", "kB/s", "MB/s", "GB/s", "TB/s", "PB/s", NULL });
}

static struct label scaled_text(struct scaled scaled, int decimals)
{
	return text_label("%.*f %s", scaled.is_whole ? 0 : decimals, scaled.value, scaled.unit);
}

struct label text_bytes(double bytes)
{
	return scaled_text(scale_bytes(bytes), 1);
}

struct label text_duration(double ns)
{
	return scaled_text(scale_duration(ns), 1);
}

struct label text_bandwidth(double bytes_per_second)
{
	return scaled_text(scale_bandwidth(bytes_per_second), 2);
}

char *text_ranges(int *numbers, size_t count, size_t max_ranges)
{
	char *text = xcalloc(MIN(count, max_ranges) + 1, sizeof("-2147483648--2147483647,"));
	size_t used = 0, next = 0;

	if (count)
		qsort(numbers, count, sizeof(*numbers), compare_ints);
	for (size_t ranges = 0; next < count && ranges < max_ranges; ranges++) {
		int first = numbers[next], last = first;

		while (next < count && numbers[next] <= (int64_t)last + 1)
			last = numbers[next++];
		used += sprintf(text + used, "%s%d", ranges ? "," : "", first);
		if (last > first)
			used += sprintf(text + used, "-%d", last);
	}
	if (next < count)
		sprintf(text + used, ",...");
	return text;
}

struct label text_clock(uint64_t ns)
{
	unsigned long seconds = ns / NS_PER_SEC + (ns % NS_PER_SEC >= NS_PER_SEC / 2);

	if (seconds >= 3600)
		return text_label("%lu h %lu min", seconds / 3600, seconds / 60 % 60);
	return seconds >= 60 ? text_label("%lu min %lu s", seconds / 60, seconds % 60)
			     : text_label("%lu s", seconds);
}

struct label text_time(uint64_t wall_ns)
{
	time_t seconds = wall_ns / NS_PER_SEC;
	struct label label;
	struct tm parts;

	strftime(label.text, sizeof(label.text), "%F %T UTC", gmtime_r(&seconds, &parts));
	return label;
}

bool same_text(const char *a, const char *b)
{
	return a == b || (a && b && !strcmp(a, b));
}
