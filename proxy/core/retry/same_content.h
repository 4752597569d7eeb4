/* What the rules share: the search for remembered records with one content, and their verdicts. */
#ifndef PROXY_CORE_RETRY_SAME_CONTENT_H
#define PROXY_CORE_RETRY_SAME_CONTENT_H

#include "proxy/core/retry/history.h"

/* How many equal entries are looked at before a record counts as new. */
#define CANDIDATES_MAX 64

enum verdict {
	VERDICT_NEW,
	VERDICT_WAIT,
	VERDICT_RETRY,     /* it takes the place of the entry that was found */
	VERDICT_OVERTAKEN, /* the entry that was found is its retry, and stays */
};

/* What a rule says of a record, and the remembered entry that it has found, if any. */
struct finding {
	enum verdict verdict;
	enum match_level rule;
	struct fingerprint_set *set;
	int32_t index;
};

#define NO_FINDING ((struct finding){.verdict = VERDICT_NEW})

/* A copy has to wait for an original that is not stored yet, since that write may fail. */
static inline struct finding found(enum verdict verdict, enum match_level rule,
                                   struct fingerprint_set *set, int32_t index)
{
	if (set->entries[index].offset == OFFSET_PENDING)
		verdict = VERDICT_WAIT;
	return (struct finding){.verdict = verdict, .rule = rule, .set = set, .index = index};
}

/* Walks the remembered entries that have the content of `entry`, newest first. */
struct same_content {
	const struct fingerprint *entry;
	const struct index_node *first, *at;
	int seen;
	struct fingerprint_set *set;
	int32_t index;
};

static inline bool has_same_content(const struct fingerprint *a, const struct fingerprint *b)
{
	return a->content.low64 == b->content.low64 && a->content.high64 == b->content.high64;
}

/* The history must be indexed. */
static inline struct same_content same_content_of(const struct fingerprint_set *set,
                                                  const struct fingerprint *entry)
{
	return (struct same_content){
	    .entry = entry,
	    .first = fingerprint_index_chain(&set->history->contents, entry->content.low64)};
}

static inline bool same_content_next(struct same_content *equals)
{
	while (equals->at != equals->first && equals->seen < CANDIDATES_MAX) {
		equals->at = (equals->at ? equals->at : equals->first)->prev;

		struct fingerprint_set *set = equals->at->set;
		int32_t index = (int32_t)(equals->at - set->content_nodes);
		if (has_same_content(&set->entries[index], equals->entry)) {
			equals->set = set;
			equals->index = index;
			equals->seen++;
			return true;
		}
	}
	return false;
}

#endif
