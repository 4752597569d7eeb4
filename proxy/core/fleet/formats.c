#include "proxy/core/fleet/formats.h"

#define OLDEST_READER 1

/* clang-format off */
#define STRUCT struct claim
const struct schema claim_schema = SCHEMA(
	{FIELD(client)},
	{FIELD(term)},
	{FIELD(previous)},
	{FIELD(generation)},
	{FIELD(producer_id)},
	{FIELD(first_epoch)},
	{FIELD(end_epoch)},
	{FIELD(settled_until)},
	{FIELD(expects_no_retry)});
#undef STRUCT

#define STRUCT struct member_info
const struct schema member_info_schema = SCHEMA(
	{FIELD(instance)},
	{FIELD(host)},
	{FIELD(port)},
	{FIELD(admin_port)},
	{FIELD(release)},
	{FIELD(secret)},
	{FIELD(settings)},
	{FIELD(draining)},
	{FIELD(shard_count)},
	{FIELD(generation)},
	{ARRAY(shards, int32_schema)});
#undef STRUCT

#define STRUCT struct shard_place
static const struct schema shard_place_schema = SCHEMA(
	{FIELD(home)},
	{FIELD(next)});
#undef STRUCT

static const struct schema bytes_schema = {
	.size = sizeof(struct span), .bare = true, FIELDS({WIRE(BYTES, member)})};

#define STRUCT struct encoded_map
const struct schema encoded_map_schema = SCHEMA(
	{ARRAY(members, bytes_schema)},
	{ARRAY(shards, shard_place_schema)});
#undef STRUCT

#define STRUCT struct hello
const struct schema hello_schema = SCHEMA(
	{FIELD(listener)},
	{FIELD(broker)},
	{FIELD(ip)},
	{FIELD(local_ip)},
	{FIELD(port)},
	{FIELD(age_ms)},
	{FIELD(user), .nullable = true},
	{FIELD(password), .nullable = true},
	{FIELD(login_age_ms)},
	{FIELD(counts_on)},
	{FIELD(first_correlation_id)},
	{FIELD(home)},
	{FIELD(token_lifetime_ms), .since = 2},
	{FIELD(library), .since = 2},
	{FIELD(library_version), .since = 2},
	{FIELD(api_versions), .since = 2});
#undef STRUCT

#define STRUCT struct inquiry_message
const struct schema inquiry_schema = SCHEMA(
	{FIELD(listener), .nullable = true},
	{FIELD(instance)},
	{FIELD(generation)});
#undef STRUCT
/* clang-format on */

void fleet_message_write(const struct schema *schema, const void *message, struct sink *out)
{
	int16_t version = (int16_t)MAX(schema->fields[schema->count - 1].since, OLDEST_READER);

	sink_int16(out, version);
	sink_int16(out, OLDEST_READER);
	schema_write(schema, (struct dialect){.version = version}, message, out, NULL);
}

bool fleet_message_read(const struct schema *schema, struct span bytes, struct arena *arena,
                        void *message, struct reason *why)
{
	struct cursor in = cursor_over(bytes);
	int16_t version = cursor_int16(&in), oldest_reader = cursor_int16(&in);

	if (oldest_reader < 1 || version < oldest_reader)
		return fail(why, "it does not begin with a version");
	if (oldest_reader > FLEET_VERSION)
		return fail(why, "it needs version %d of the fleet's protocol, and this is %d",
		            oldest_reader, FLEET_VERSION);
	schema_read(schema, (struct dialect){.version = (int16_t)MIN(version, FLEET_VERSION)}, &in,
	            arena, message);
	return !in.error || fail(why, "%s", in.error);
}
