#include "proxy/net/resolver.h"

#include <assert.h>
#include <errno.h>
#include <netdb.h>
#include <signal.h>
#include <stdlib.h>
#include <utlist.h>

#include "proxy/net/loop.h"
#include "proxy/net/resolv_conf.h"

struct lookup {
	struct query *query;
	lookup_done *done;
	void *owner;
	struct lookup *prev, *next;
};

/* One call of getaddrinfo(). It goes on when its lookups give up, so that later ones gain by it. */
struct query {
	struct resolver *resolver; /* NULL once that is freed */
	char *host, *resolv_conf;
	struct lookup *lookups;
	struct resolved found;
	struct reason why;
	struct query *prev, *next;
};

struct resolver {
	struct loop *loop;
	char *resolv_conf;
	struct query *queries;
};

/* Keeps a query's thread from posting to a loop that is being freed. */
static pthread_mutex_t resolver_lock = PTHREAD_MUTEX_INITIALIZER;

static bool resolve(const char *host, int flags, struct resolved *found, struct reason *why)
{
	struct addrinfo hints = {.ai_flags = flags, .ai_socktype = SOCK_STREAM}, *list;
	int error = getaddrinfo(host, NULL, &hints, &list);

	found->count = 0;
	if (error)
		return fail(why, "%s", error == EAI_SYSTEM ? strerror(errno) : gai_strerror(error));
	for (const struct addrinfo *each = list; each && found->count < RESOLVED_MAX;
	     each = each->ai_next)
		memcpy(&found->items[found->count++], each->ai_addr, each->ai_addrlen);
	freeaddrinfo(list);
	return true;
}

bool resolve_now(const char *host, struct resolved *found, struct reason *why)
{
	return resolve(host, 0, found, why);
}

static void query_free(struct query *query)
{
	free(query->host);
	free(query->resolv_conf);
	free(query);
}

static void on_resolved(void *argument)
{
	struct query *query = argument;

	if (query->resolver)
		DL_DELETE(query->resolver->queries, query);
	while (query->lookups) {
		struct lookup lookup = *query->lookups;

		lookup_cancel(query->lookups);
		lookup.done(lookup.owner, query->found.count > 0 ? &query->found : NULL,
		            query->why.text);
	}
	query_free(query);
}

static void *run_query(void *argument)
{
	struct query *query = argument;

	resolv_conf_use(query->resolv_conf);
	resolve(query->host, 0, &query->found, &query->why);
	pthread_mutex_lock(&resolver_lock);
	if (query->resolver)
		loop_post(query->resolver->loop, on_resolved, query);
	else
		query_free(query);
	pthread_mutex_unlock(&resolver_lock);
	return NULL;
}

/* The thread takes no signal, which would interrupt its wait for a name server. */
static bool start_thread(struct query *query)
{
	sigset_t all, before;
	pthread_t thread;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int error = pthread_create(&thread, NULL, run_query, query);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error)
		return fail(&query->why, "cannot start a thread: %s", strerror(error));
	pthread_detach(thread);
	return true;
}

static struct query *query_for(struct resolver *resolver, const char *host)
{
	struct query *query;

	DL_FOREACH(resolver->queries, query) {
		if (strcmp(query->host, host) == 0)
			return query;
	}
	query = xcalloc(1, sizeof(*query));
	query->resolver = resolver;
	query->host = xstrdup(host);
	query->resolv_conf = xstrdup(resolver->resolv_conf);
	DL_APPEND(resolver->queries, query);
	if (resolve(host, AI_NUMERICHOST, &query->found, &query->why) || !start_thread(query))
		loop_post(resolver->loop, on_resolved, query);
	return query;
}

struct lookup *lookup_start(struct resolver *resolver, const char *host, lookup_done *done,
                            void *owner)
{
	struct lookup *lookup = xcalloc(1, sizeof(*lookup));

	*lookup = (struct lookup){.query = query_for(resolver, host), .done = done, .owner = owner};
	DL_APPEND(lookup->query->lookups, lookup);
	return lookup;
}

void lookup_cancel(struct lookup *lookup)
{
	DL_DELETE(lookup->query->lookups, lookup);
	free(lookup);
}

struct resolver *resolver_new(struct loop *loop, const char *resolv_conf)
{
	struct resolver *resolver = xcalloc(1, sizeof(*resolver));

	*resolver = (struct resolver){.loop = loop, .resolv_conf = xstrdup(resolv_conf)};
	return resolver;
}

void resolver_free(struct resolver *resolver)
{
	pthread_mutex_lock(&resolver_lock);
	for (struct query *query = resolver->queries; query; query = query->next) {
		assert(!query->lookups);
		query->resolver = NULL;
	}
	pthread_mutex_unlock(&resolver_lock);
	free(resolver->resolv_conf);
	free(resolver);
}
