/* Input: what a consumer asks for, the aborted transactions, and the records of one partition. */
#include "proxy/core/fetch/record_filter.h"

#include "tests/fuzz/samples.h"

#define ABORTED_MAX 4

/* Works out, in the plainest way, what a consumer with unlimited room would get. */
struct model {
	int8_t format;
	int64_t offset;
	bool visiting;
	struct aborted_transaction aborted[ABORTED_MAX];
	int32_t aborted_count;
	struct sink expected;
};

static bool is_hidden(struct model *model, const struct batch *batch)
{
	int64_t last = wrapping_add(batch->base_offset, batch->last_offset_delta);
	struct aborted_transaction *open = NULL;

	for (int32_t i = 0; i < model->aborted_count; i++) {
		struct aborted_transaction *aborted = &model->aborted[i];

		if ((batch->attributes & BATCH_TRANSACTIONAL) &&
		    aborted->producer_id == batch->seq.producer_id &&
		    aborted->first_offset <= last &&
		    (!open || aborted->first_offset > open->first_offset))
			open = aborted;
	}
	if (open && (batch->attributes & BATCH_CONTROL))
		open->ended = true;
	return batch->count == 0 || (batch->attributes & BATCH_CONTROL) || (open && !open->ended);
}

static void expect_record(void *context, const struct record *record)
{
	struct model *model = context;

	if (record->offset >= model->offset)
		message_write(model->format, record, &model->expected);
}

/* False at damage. */
static bool expect_entry(struct model *model, struct span entry)
{
	struct cursor in = cursor_over(entry);
	bool is_batch = records_magic(entry) >= FORMAT_BATCHES;
	struct batch batch;

	if (is_batch && !batch_read(&in, &batch))
		return false;

	bool shown = !is_batch || !is_hidden(model, &batch);
	if (shown && model->format == FORMAT_BATCHES)
		sink_put(&model->expected, entry.data, entry.len);
	else if (shown && !each_record(entry, expect_record, model))
		return false;
	if (is_batch && (model->visiting || model->expected.len == 0))
		model->offset = MAX(model->offset, batch_end_offset(&batch));
	return true;
}

static void expect_entries(struct model *model, struct span records)
{
	struct cursor in = cursor_over(records);

	for (struct span entry; (entry = records_next(&in)).data && expect_entry(model, entry);)
		continue;
}

static void ignore(void *context, const struct record *record)
{
}

static void check(const struct record_filter *filter, int16_t error, struct span delivered,
                  struct span expected)
{
	assert(delivered.len == filter->delivered);
	assert(!error || (filter->complaint && expected.len == 0));
	assert(filter->format == FORMAT_BATCHES || filter->oversize == OVERSIZE_PASSES ||
	       delivered.len <= filter->room);
	assert(filter->full ? delivered.len <= expected.len || filter->oversize == OVERSIZE_IS_CUT
	                    : delivered.len == expected.len);
	/* A first message that is cut, or compressed again, is the only one that may differ. */
	if (filter->full && filter->oversize == OVERSIZE_IS_CUT &&
	    records_next(&(struct cursor){NULL, expected.data, expected.data + expected.len}).len >
	        filter->room)
		return;
	assert(span_equal(delivered, (struct span){expected.data, delivered.len}));
	assert(filter->format == FORMAT_BATCHES || each_record(delivered, ignore, NULL));
}

static void write_visited(void *out, const struct record *record)
{
	message_write(1, record, out);
}

/* A visitor gets the same records, whatever the room. */
static void check_visits(struct model model, struct fetched_partition fetched)
{
	struct aborted_transaction aborted[ABORTED_MAX];
	struct sink visited = {0};
	struct record_filter filter = {.inflate_limit = INFLATE_LIMIT,
	                               .visit = write_visited,
	                               .visitor = &visited,
	                               .offset = model.offset};

	fetched.aborted.items = memcpy(aborted, model.aborted, sizeof(aborted));
	record_filter_run(&filter, &fetched, NULL);
	model.format = 1;
	model.visiting = true;
	expect_entries(&model, fetched.records);
	assert(span_equal(sink_span(&visited), sink_span(&model.expected)));
	sink_free(&visited);
	sink_free(&model.expected);
}

void fuzz(struct cursor *input)
{
	struct aborted_transaction aborted[ABORTED_MAX];
	struct record_filter filter = {.inflate_limit = INFLATE_LIMIT};
	struct sink out = {0};

	filter.format = (int8_t)choose(input, FORMAT_BATCHES + 1);
	filter.oversize = choose(input, OVERSIZE_IS_CUT + 1);
	filter.room = (size_t)choose(input, 256) * 4;
	filter.offset = choose(input, 256);

	struct model model = {filter.format, filter.offset};
	enum codec codec = choose(input, CODEC_COUNT);
	model.aborted_count = (int32_t)choose(input, ABORTED_MAX + 1);
	for (int32_t i = 0; i < model.aborted_count; i++) {
		model.aborted[i].producer_id = (int64_t)choose(input, 4) - 1;
		model.aborted[i].first_offset = choose(input, 256);
		aborted[i] = model.aborted[i];
	}

	struct sink records = pack_records(cursor_rest(input), codec);
	struct fetched_partition fetched = {.aborted = {aborted, model.aborted_count},
	                                    .records = sink_span(&records)};
	check_visits(model, fetched);

	int16_t error = record_filter_run(&filter, &fetched, &out);
	expect_entries(&model, fetched.records);
	check(&filter, error, sink_span(&out), sink_span(&model.expected));
	/* A consumer that got nothing must not be moved past a record. */
	assert(filter.delivered > 0 || filter.offset == model.offset);
	sink_free(&records);
	sink_free(&out);
	sink_free(&model.expected);
}

static void put_sample(int8_t format, enum codec codec, struct sink *out)
{
	struct sink plain = sample_records(format), packed = pack_records(sink_span(&plain), codec);

	sink_put(out, packed.data, packed.len);
	sink_free(&plain);
	sink_free(&packed);
}

void make_seeds(void)
{
	for (int seed = 0; seed < 3 * 3 * CODEC_COUNT; seed++) {
		uint8_t wanted = seed % 3, codec = seed / 9;
		int8_t stored = (int8_t)(seed / 3 % 3);
		struct sink records = {0};

		put_sample(stored, CODEC_NONE, &records);
		add_seed(OPTIONS(wanted, seed, 8, 1, codec, 0), &records);
		put_sample(stored, codec, &records);
		put_sample(FORMAT_BATCHES, CODEC_NONE, &records);
		put_sample(FORMAT_BATCHES, CODEC_NONE, &records);
		add_seed(OPTIONS(wanted, seed, 255, 0, CODEC_NONE, 2, 0, 0, 1, 5), &records);
	}
}
