#include "model/rank.h"
#include "base/text.h"
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

struct phrase phrase(const char *format, ...)
{
	struct phrase raw, whole;
	va_list args;

	va_start(args, format);
	vsnprintf(raw.text, sizeof(raw.text), format, args);
	va_end(args);
	text_clean_into(whole.text, sizeof(whole.text), raw.text); /* a cut may split a character */
	return whole;
}

struct phrase comm_name_of(const struct rank_id *who)
{
	if (who->group)
		return phrase("%s", who->group);
	return who->comm ? phrase("%08" PRIx64, who->comm >> 32) : (struct phrase){ "" };
}

struct phrase rank_phrase(const struct rank_id *who)
{
	struct phrase place = phrase("%s", who->host ?: who->ip ?: "host not known");

	if (who->global_rank != NOT_KNOWN)
		return phrase("rank %d (%s%s%s)", who->global_rank, place.text,
			      who->gpu != NOT_KNOWN ? text_label(", GPU %d", who->gpu).text : "",
			      who->pid ? text_label(", pid %d", who->pid).text : "");
	if (who->pid)
		place = phrase("%s, pid %d", place.text, who->pid);
	if (who->gpu != NOT_KNOWN)
		place = phrase("%s, GPU %d", place.text, who->gpu);
	if (who->rank == NOT_KNOWN)
		return place;
	if (who->job_rank != NOT_KNOWN && who->job_rank != who->rank)
		place = phrase("%s, rank %d of the job", place.text, who->job_rank);
	return phrase("rank %d%s%s (%s)", who->rank, who->group ? " of " : "", who->group ?: "",
		      place.text);
}
