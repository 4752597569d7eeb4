#include "proxy/core/produce/producer_ids.h"

#include <assert.h>

#include "protocol/batch.h"
#include "proxy/base/table.h"

struct producer_id {
	int64_t id;
	size_t refs;
	UT_hash_handle hh;
};

static struct producer_id *find(const struct producer_ids *ids, int64_t id)
{
	struct producer_id *used;

	HASH_FIND(hh, ids->used, &id, sizeof(id), used);
	return used;
}

static bool add_ref(struct producer_ids *ids, int64_t id, bool only_if_unused)
{
	if (!ids || id == NO_PRODUCER_ID)
		return true;
	pthread_mutex_lock(&ids->lock);
	struct producer_id *used = find(ids, id);
	bool allowed = !used || !only_if_unused;
	if (!used) {
		used = xcalloc(1, sizeof(*used));
		used->id = id;
		HASH_ADD(hh, ids->used, id, sizeof(used->id), used);
	}
	used->refs += allowed;
	pthread_mutex_unlock(&ids->lock);
	return allowed;
}

void producer_ids_ref(struct producer_ids *ids, int64_t id)
{
	add_ref(ids, id, false);
}

bool producer_ids_reserve(struct producer_ids *ids, int64_t id)
{
	return add_ref(ids, id, true);
}

void producer_ids_unref(struct producer_ids *ids, int64_t id)
{
	if (!ids || id == NO_PRODUCER_ID)
		return;
	pthread_mutex_lock(&ids->lock);
	struct producer_id *used = find(ids, id);
	assert(used);
	if (--used->refs == 0) {
		HASH_DEL(ids->used, used);
		free(used);
	}
	pthread_mutex_unlock(&ids->lock);
}
