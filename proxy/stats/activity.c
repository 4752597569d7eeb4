#include "proxy/stats/activity.h"

#include <utlist.h>

#include "proxy/core/record/client_key.h"

static unsigned host_key_len(struct span client_key)
{
	return (unsigned)client_key_host(client_key).len;
}

struct host *activity_find_host(struct activity_table *table, struct span client_key)
{
	struct host *host;

	HASH_FIND(hh, table->hosts, client_key.data, host_key_len(client_key), host);
	return host;
}

struct host *activity_get_host(struct activity_table *table, struct span client_key)
{
	struct host *host = activity_find_host(table, client_key);
	unsigned len = host_key_len(client_key);

	if (!host) {
		host = xcalloc(1, sizeof(*host) + len);
		memcpy(host->key, client_key.data, len);
		HASH_ADD(hh, table->hosts, key, len, host);
	}
	return host;
}

void activity_free_host_if_empty(struct activity_table *table, struct host *host)
{
	if (host->producers || host->checks)
		return;
	HASH_DEL(table->hosts, host);
	free(host);
}

void activity_list(struct activity_table *table, struct activity *activity, struct span client_key)
{
	pthread_mutex_lock(&table->lock);
	activity->host = activity_get_host(table, client_key);
	DL_PREPEND(activity->host->producers, activity);
	pthread_mutex_unlock(&table->lock);
}

void activity_unlist(struct activity_table *table, struct activity *activity)
{
	if (!activity->host)
		return;
	pthread_mutex_lock(&table->lock);
	DL_DELETE(activity->host->producers, activity);
	activity_free_host_if_empty(table, activity->host);
	pthread_mutex_unlock(&table->lock);
	activity->host = NULL;
}

int activity_read(struct activity_table *table, struct span client_key,
                  struct activity_reading readings[PRODUCERS_PER_HOST_MAX])
{
	int count = 0;

	pthread_mutex_lock(&table->lock);
	const struct host *host = activity_find_host(table, client_key);
	for (const struct activity *each = host ? host->producers : NULL;
	     each && count < PRODUCERS_PER_HOST_MAX; each = each->next)
		readings[count++] = (struct activity_reading){each->client, each->open,
		                                              each->records, each->answered_at};
	pthread_mutex_unlock(&table->lock);
	return count;
}
