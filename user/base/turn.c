#include "base/turn.h"
#include "base/hashmap.h"
#include "base/task.h"

#define PATIENCE_NS NS_PER_SEC

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static struct hashmap taken;

bool turn_take(const void *subject, size_t size)
{
	uint64_t deadline_ns = now_ns() + PATIENCE_NS;
	bool has_turn;

	may_block();
	pthread_mutex_lock(&lock);
	while (!(has_turn = hashmap_add(&taken, subject, size)) && now_ns() < deadline_ns)
		condition_wait(&ended, &lock, deadline_ns);
	pthread_mutex_unlock(&lock);
	return has_turn;
}

void turn_end(const void *subject, size_t size)
{
	pthread_mutex_lock(&lock);
	hashmap_remove(&taken, subject, size);
	pthread_cond_broadcast(&ended);
	pthread_mutex_unlock(&lock);
}
