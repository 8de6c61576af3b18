#include "model/library.h"
#include "base/hashmap.h"
#include "base/text.h"
#include <pthread.h>

const struct library *library_get(const struct library_type *type, const char *version,
				  unsigned features)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct hashmap known;
	struct library wanted;

	memset(&wanted, 0, sizeof(wanted)); /* its padding is part of the key */
	wanted.type = type;
	wanted.features = features;
	text_clean_into(wanted.version, sizeof(wanted.version), version);

	pthread_mutex_lock(&lock);
	void **slot = hashmap_slot(&known, KEY(wanted));
	if (!*slot)
		*slot = memcpy(xcalloc(1, sizeof(wanted)), &wanted, sizeof(wanted));
	const struct library *library = *slot;
	pthread_mutex_unlock(&lock);
	return library;
}
