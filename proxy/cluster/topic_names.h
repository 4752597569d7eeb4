/* One thread's table of topics' names by their IDs, which newer requests give in their place. */
#ifndef PROXY_CLUSTER_TOPIC_NAMES_H
#define PROXY_CLUSTER_TOPIC_NAMES_H

#include "proxy/cluster/upstream.h"
#include "proxy/core/record/record_set.h"

enum name_lookup {
	NAME_KNOWN,
	NAME_UNKNOWN, /* to the cluster too */
	NAME_PENDING, /* the cluster is being asked, so call again shortly */
};

/* The name lasts until the next call of any of these. */
enum name_lookup topic_names_find(struct upstream *upstream, struct uuid id, struct span *name);
/* The same without a request to the cluster. The name is null unless it is known. */
struct span topic_names_peek(const struct upstream *upstream, struct uuid id);
void topic_names_learn(struct upstream *upstream, const struct metadata_response *metadata);
void topic_names_free(struct upstream *upstream);

#endif
