/* The groups' committed offsets, and those that wait for the end of a transaction. */
#include <utlist.h>

#include "tests/sim/kafka/coordinator.h"

#define METADATA_MAX 4096
#define FIRST_COMMIT_WITH_GROUP_NOT_FOUND 9
#define FIRST_FETCH_WITH_GROUP_ERROR 2

struct kafka_offset {
	const struct kafka_partition *partition;
	int64_t offset;
	int32_t leader_epoch;
	struct span metadata;
	int64_t producer_id; /* of its open transaction, or NO_PRODUCER_ID */
	uint64_t serial;     /* the one that was written last wins, whenever it is committed */
	struct kafka_offset *next;
};

struct kafka_transaction {
	int64_t producer_id;
	struct kafka_transaction *next;
};

/* --- The table --- */

static const struct kafka_partition *find_partition(struct span name, int32_t index)
{
	const struct kafka_topic *topic = kafka_find_topic(name);

	return topic && index >= 0 && index < topic->partitions.count
	           ? &topic->partitions.items[index]
	           : NULL;
}

static bool exists(const struct kafka_partition *partition)
{
	return partition == find_partition(span_of(partition->topic->name), partition->index);
}

static struct kafka_offset *find_offset(const struct kafka_group *group,
                                        const struct kafka_partition *partition, bool is_pending)
{
	struct kafka_offset *entry = group ? group->offsets : NULL;

	while (entry && (entry->partition != partition ||
	                 (entry->producer_id != NO_PRODUCER_ID) != is_pending))
		entry = entry->next;
	return entry;
}

int64_t coordinator_committed(const struct kafka_group *group,
                              const struct kafka_partition *partition)
{
	const struct kafka_offset *entry = find_offset(group, partition, false);

	return entry && exists(partition) ? entry->offset : -1;
}

static void put_in_force(const struct kafka_request *request, struct kafka_group *group,
                         struct kafka_offset *entry)
{
	struct kafka_offset *old = find_offset(group, entry->partition, false);

	if (old && old->serial > entry->serial)
		return;
	trace("%s-%d is committed at %d", entry->partition->topic->name, entry->partition->index,
	      (int)entry->offset);
	if (coordinator.committing)
		coordinator.committing(request, entry->partition, entry->offset);
	if (old)
		LL_DELETE(group->offsets, old);
	entry->producer_id = NO_PRODUCER_ID;
	LL_PREPEND(group->offsets, entry);
}

static struct kafka_offset *offset_new(const struct kafka_partition *partition,
                                       const struct commit_partition *sent, int64_t producer_id)
{
	struct kafka_offset *entry = world_alloc(sizeof(*entry));

	*entry = (struct kafka_offset){
	    partition,
	    sent->offset,
	    sent->leader_epoch,
	    sent->metadata.data ? coordinator_copy(sent->metadata) : span_of(""),
	    producer_id,
	    ++coordinator.offsets_written};
	return entry;
}

void coordinator_commit(struct kafka_group *group, const struct kafka_partition *partition,
                        int64_t offset)
{
	struct commit_partition sent = {.offset = offset, .leader_epoch = -1};

	put_in_force(NULL, group, offset_new(partition, &sent, NO_PRODUCER_ID));
}

/* --- Transactions --- */

static struct kafka_transaction *find_transaction(int64_t producer_id)
{
	struct kafka_transaction *transaction;

	LL_SEARCH_SCALAR(coordinator.transactions, transaction, producer_id, producer_id);
	return transaction;
}

void coordinator_begin_transaction(int64_t producer_id)
{
	struct kafka_transaction *transaction = world_alloc(sizeof(*transaction));

	transaction->producer_id = producer_id;
	LL_PREPEND(coordinator.transactions, transaction);
}

static struct kafka_offset *take_pending(struct kafka_group *group, int64_t producer_id)
{
	struct kafka_offset *entry;

	LL_SEARCH_SCALAR(group->offsets, entry, producer_id, producer_id);
	if (entry)
		LL_DELETE(group->offsets, entry);
	return entry;
}

void coordinator_end_transaction(int64_t producer_id, bool commits)
{
	struct kafka_transaction *transaction = must(find_transaction(producer_id));

	LL_DELETE(coordinator.transactions, transaction);
	for (struct kafka_group *group = coordinator.groups; group; group = group->next) {
		for (struct kafka_offset *entry; (entry = take_pending(group, producer_id));) {
			if (commits)
				put_in_force(NULL, group, entry);
		}
	}
}

/* --- Commits --- */

/* A transaction may commit for no member even in a live group, and during a rebalance. */
static int16_t check_committer(const struct kafka_request *request,
                               const struct offset_commit_request *asked, bool in_transaction)
{
	const struct kafka_group *group = coordinator_find_group(asked->group);
	int16_t error = coordinator_error(request);

	if (error || (asked->generation < 0 && (!group || group->state == GROUP_EMPTY)))
		return error;
	if (!group)
		return request->header.version >= FIRST_COMMIT_WITH_GROUP_NOT_FOUND
		           ? ERR_GROUP_ID_NOT_FOUND
		           : ERR_ILLEGAL_GENERATION;
	if (in_transaction && asked->generation < 0 && asked->member.len == 0 &&
	    !asked->instance.data)
		return ERR_NONE;

	struct kafka_member *member = coordinator_check_member(
	    group, asked->member, asked->instance, asked->generation, &error);

	if (!member || in_transaction)
		return error;
	if (group->state == GROUP_COMPLETING_REBALANCE)
		return ERR_REBALANCE_IN_PROGRESS;
	member->heard_at = engine.now;
	return ERR_NONE;
}

/* `error` is the one for the whole request. */
static int16_t commit_partition(const struct kafka_request *request, struct span name,
                                struct span topic, const struct commit_partition *sent,
                                int64_t producer_id, int16_t error)
{
	const struct kafka_partition *partition = find_partition(topic, sent->index);

	if (!partition)
		return ERR_UNKNOWN_TOPIC_OR_PARTITION;
	if (error)
		return error;
	if (sent->metadata.len > METADATA_MAX)
		return ERR_OFFSET_METADATA_TOO_LARGE;

	struct kafka_group *group = coordinator_get_group(name);
	struct kafka_offset *entry = offset_new(partition, sent, producer_id);

	if (producer_id == NO_PRODUCER_ID)
		put_in_force(request, group, entry);
	else
		LL_PREPEND(group->offsets, entry);
	return ERR_NONE;
}

static void commit(struct kafka_request *request, const struct offset_commit_request *asked,
                   int64_t producer_id, int16_t error)
{
	struct offset_commit_response response = {0};

	KAFKA_RESERVE(response.topics, asked->topics.count, request);
	EACH(topic, asked->topics) {
		struct commit_result_topic result = {topic->name};

		KAFKA_RESERVE(result.partitions, topic->partitions.count, request);
		EACH(sent, topic->partitions)
			APPEND(result.partitions) = (struct commit_result){
			    sent->index, commit_partition(request, asked->group, topic->name, sent,
			                                  producer_id, error)};
		APPEND(response.topics) = result;
	}
	kafka_answer(request, &response);
}

void coordinator_handle_offset_commit(struct kafka_request *request)
{
	commit(request, request->decoded, NO_PRODUCER_ID,
	       check_committer(request, request->decoded, false));
}

void coordinator_handle_txn_offset_commit(struct kafka_request *request)
{
	const struct txn_offset_commit_request *asked = request->decoded;
	struct offset_commit_request same = {asked->group, asked->generation, asked->member,
	                                     asked->instance,
	                                     .topics = {asked->topics.items, asked->topics.count}};

	commit(request, &same, asked->producer_id,
	       (int16_t)(find_transaction(asked->producer_id)
	                     ? check_committer(request, &same, true)
	                     : ERR_INVALID_PRODUCER_EPOCH));
}

/* --- OffsetFetch --- */

static struct committed_partition look_up(const struct kafka_request *request,
                                          const struct kafka_group *group, struct span topic,
                                          int32_t index)
{
	const struct offset_fetch_request *asked = request->decoded;
	const struct kafka_partition *partition = find_partition(topic, index);
	const struct kafka_offset *entry = find_offset(group, partition, false);
	struct committed_partition found = {index, -1, -1, span_of(""), coordinator_error(request)};

	if (!found.error && asked->require_stable && find_offset(group, partition, true))
		found.error = ERR_UNSTABLE_OFFSET_COMMIT;
	if (found.error || !entry)
		return found;
	return (struct committed_partition){index, entry->offset, entry->leader_epoch,
	                                    entry->metadata};
}

static void list_all(struct kafka_request *request, const struct kafka_group *group,
                     struct committed_group *result)
{
	const struct kafka_topic *topic;
	int count;

	LL_COUNT(kafka.topics, topic, count);
	KAFKA_RESERVE(result->topics, count, request);
	LL_FOREACH(kafka.topics, topic) {
		struct committed_topic found = {span_of(topic->name)};

		KAFKA_RESERVE(found.partitions, topic->partitions.count, request);
		EACH(partition, topic->partitions) {
			if (find_offset(group, partition, false))
				APPEND(found.partitions) =
				    look_up(request, group, found.name, partition->index);
		}
		if (found.partitions.count > 0)
			APPEND(result->topics) = found;
	}
}

static struct committed_group fetch_group(struct kafka_request *request,
                                          const struct asked_group *asked)
{
	const struct kafka_group *group = coordinator_find_group(asked->name);
	struct committed_group result = {asked->name, .error = coordinator_error(request)};

	if (result.error && request->header.version >= FIRST_FETCH_WITH_GROUP_ERROR)
		return result;
	if (asked->topics.count < 0) {
		list_all(request, group, &result);
		return result;
	}
	KAFKA_RESERVE(result.topics, asked->topics.count, request);
	EACH(topic, asked->topics) {
		struct committed_topic found = {topic->name};

		KAFKA_RESERVE(found.partitions, topic->partitions.count, request);
		EACH(index, topic->partitions)
			APPEND(found.partitions) = look_up(request, group, topic->name, *index);
		APPEND(result.topics) = found;
	}
	return result;
}

void coordinator_handle_offset_fetch(struct kafka_request *request)
{
	const struct offset_fetch_request *asked = request->decoded;
	struct asked_group only = {asked->group,
	                           .topics = {asked->topics.items, asked->topics.count}};
	struct committed_group found =
	    asked->group.data ? fetch_group(request, &only) : (struct committed_group){0};
	struct offset_fetch_response response = {.topics = {found.topics.items, found.topics.count},
	                                         .error = found.error};

	KAFKA_RESERVE(response.groups, MAX(asked->groups.count, 0), request);
	EACH(group, asked->groups)
		APPEND(response.groups) = fetch_group(request, group);
	kafka_answer(request, &response);
}
