#include "proxy/config/values.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAPPED_BROKERS_MAX 4096

#define LIST_SEPARATORS ", \t"
#define TOPIC_GLOB_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-*?[]!"

struct unit {
	const char *name;
	int64_t factor;
};

/* The units that messages use come last in their tables, smallest first. */
static const struct unit no_units[] = {{"", 1}, {0}};
static const struct unit size_units[] = {
    {"KB", 1000}, {"MB", 1000000}, {"GB", 1000000000}, {"K", KIB},   {"M", MIB},   {"G", GIB},
    {"B", 1},     {"", 1},         {"KiB", KIB},       {"MiB", MIB}, {"GiB", GIB}, {0}};
static const struct unit time_units[] = {
    {"sec", SECOND}, {"min", MINUTE}, {"ms", 1},        {"s", SECOND},
    {"m", MINUTE},   {"h", HOUR},     {"d", 24 * HOUR}, {0}};

static const struct unit *best_unit(const struct unit *units, int64_t value)
{
	const struct unit *best = units;

	for (const struct unit *unit = units; unit->name; unit++) {
		if (value % unit->factor == 0 && (value > 0 || unit->factor == 1))
			best = unit;
	}
	return best;
}

static bool out_of_range(const struct option_row *row, const struct unit *units, const char *text,
                         struct reason *why)
{
	const struct unit *low = best_unit(units, row->min), *high = best_unit(units, row->max);

	return fail(why, "%s is not between %" PRId64 "%s and %" PRId64 "%s", text,
	            row->min / low->factor, low->name, row->max / high->factor, high->name);
}

static bool parse_scaled(const struct option_row *row, const struct unit *units,
                         const char *example, const char *text, int64_t *value, struct reason *why)
{
	const struct unit *unit = units;
	char *suffix;
	int64_t number = strtoll(text, &suffix, 10);

	suffix += strspn(suffix, " \t");
	while (unit->name && strcasecmp(unit->name, suffix) != 0)
		unit++;
	/* Zero is the same in any unit, and so needs none. */
	if (!unit->name && number == 0 && !*suffix)
		unit = units;
	if (!isdigit((unsigned char)*text) || !unit->name)
		return fail(why, "\"%s\" is not %s", text, example);
	if (number > row->max / unit->factor || number * unit->factor < row->min)
		return out_of_range(row, units, text, why);
	*value = number * unit->factor;
	return true;
}

static bool parse_number(const struct option_row *row, const char *text, void *value,
                         struct reason *why)
{
	return parse_scaled(row, no_units, "a whole number", text, value, why);
}

static bool parse_number_or_auto(const struct option_row *row, const char *text, void *value,
                                 struct reason *why)
{
	*(int64_t *)value = 0;
	return strcasecmp(text, "auto") == 0 ||
	       parse_scaled(row, no_units, "\"auto\" or a whole number", text, value, why);
}

static bool parse_size(const struct option_row *row, const char *text, void *value,
                       struct reason *why)
{
	return parse_scaled(row, size_units, "a size such as 512KiB or 256MiB", text, value, why);
}

static bool parse_duration(const struct option_row *row, const char *text, void *value,
                           struct reason *why)
{
	return parse_scaled(row, time_units, "a duration such as 500ms, 10s, 5m or 1h", text, value,
	                    why);
}

static bool parse_choice(const struct option_row *row, const char *text, void *value,
                         struct reason *why)
{
	fail(why, "\"%s\" is not one of", text);
	for (int i = 0; row->choices[i]; i++) {
		if (strcasecmp(text, row->choices[i]) == 0) {
			*(int *)value = i;
			return true;
		}
		fail(why, "%s%s %s", why->text, i > 0 ? "," : "", row->choices[i]);
	}
	return false;
}

static bool parse_text(const struct option_row *row, const char *text, void *value,
                       struct reason *why)
{
	*(char **)value = xstrdup(text);
	return true;
}

static bool parse_path(const struct option_row *row, const char *text, void *value,
                       struct reason *why)
{
	if (text[0] == '~')
		return fail(why, "\"~\" is not expanded here; write ${HOME}");
	return parse_text(row, text, value, why);
}

static const char *const id_prefixes[] = {
    [ID_KEY] = "key", [ID_HEADER] = "header:", [ID_JSON] = "json:"};

static bool parse_id_source(const struct option_row *row, const char *text, void *value,
                            struct reason *why)
{
	struct id_source *source = value;
	const char *name = text + strcspn(text, ":");

	name += *name == ':';
	source->kind = ID_NONE;
	for (unsigned kind = ID_KEY; kind <= ID_JSON; kind++) {
		if (strncasecmp(text, id_prefixes[kind], strlen(id_prefixes[kind])) == 0)
			source->kind = kind;
	}
	source->name = xstrdup(name += strspn(name, " \t"));
	if (source->kind == ID_KEY ? strcasecmp(text, id_prefixes[ID_KEY]) != 0
	                           : !source->kind || !*name)
		return fail(why, "\"%s\" is not key, header:NAME or json:FIELD.FIELD", text);
	if (source->kind == ID_JSON && (strchr("$.", *name) || strchr(name, '[') ||
	                                strstr(name, "..") || name[strlen(name) - 1] == '.'))
		return fail(why, "\"%s\" is not a path of fields, such as order.id", name);
	return true;
}

static void format_id_source(const struct option_row *row, const void *value, FILE *out)
{
	const struct id_source *source = value;

	fprintf(out, "%s%s", id_prefixes[source->kind], source->name);
}

static bool parse_host(const struct option_row *row, const char *text, void *value,
                       struct reason *why)
{
	bool bracketed = text[0] == '[' && text[strlen(text) - 1] == ']';
	char *host = must(strndup(text + bracketed, strlen(text) - (bracketed ? 2 : 0)));
	const char *colon = strchr(host, ':');

	*(char **)value = host;
	if (!*host || strlen(host) >= HOST_SIZE || strpbrk(host, " \t,/[]"))
		return fail(why, "\"%s\" is not a host name or address", text);
	if (colon && colon == strrchr(host, ':'))
		return fail(why, "\"%s\" has a port; that goes in advertised.port", text);
	if (host_is_wildcard(host))
		return fail(why, "clients cannot connect to the wildcard address %s", text);
	return true;
}

static bool parse_address(const struct option_row *row, const char *text, void *value,
                          struct reason *why)
{
	return address_parse(text, value, why);
}

static bool parse_list(const char *text, void *list,
                       bool (*add)(void *list, const char *item, struct reason *why),
                       struct reason *why)
{
	char *copy = xstrdup(text), *rest, *item = strtok_r(copy, LIST_SEPARATORS, &rest);
	bool ok = item || fail(why, "the list is empty");

	for (; ok && item; item = strtok_r(NULL, LIST_SEPARATORS, &rest))
		ok = add(list, item, why);
	free(copy);
	return ok;
}

static bool add_address(void *value, const char *item, struct reason *why)
{
	address_list *list = value;

	list->items =
	    must(reallocarray(list->items, (size_t)list->count + 1, sizeof(*list->items)));
	return address_parse(item, &list->items[list->count++], why);
}

static bool parse_addresses(const struct option_row *row, const char *text, void *value,
                            struct reason *why)
{
	return parse_list(text, value, add_address, why);
}

static bool is_topic_glob(const char *text)
{
	while (strncmp(text += strspn(text, TOPIC_GLOB_LETTERS), GROUP_MARK, strlen(GROUP_MARK)) ==
	       0)
		text += strlen(GROUP_MARK);
	return !*text;
}

static bool add_name(void *value, const char *item, struct reason *why)
{
	name_list *list = value;

	if (!is_topic_glob(item))
		return fail(why, "\"%s\" is not a topic's name, or a glob of one", item);
	list->items =
	    must(reallocarray(list->items, (size_t)list->count + 1, sizeof(*list->items)));
	list->items[list->count++] = xstrdup(item);
	return true;
}

static bool parse_names(const struct option_row *row, const char *text, void *value,
                        struct reason *why)
{
	return parse_list(text, value, add_name, why);
}

static bool add_range(void *value, const char *item, struct reason *why)
{
	range_list *list = value;

	list->items =
	    must(reallocarray(list->items, (size_t)list->count + 1, sizeof(*list->items)));
	return range_parse(item, &list->items[list->count++], why);
}

static bool parse_ranges(const struct option_row *row, const char *text, void *value,
                         struct reason *why)
{
	return parse_list(text, value, add_range, why);
}

static bool add_api(void *value, const char *item, struct reason *why)
{
	struct api_set *set = value;
	bool is_admin = strcasecmp(item, "admin") == 0, is_known = false;

	for (int16_t key = 0; key < (int16_t)API_KEY_COUNT; key++) {
		const struct api *api = api_find(key);

		if (api && (is_admin ? api->is_admin : strcasecmp(item, api->name) == 0))
			is_known = set->has[key] = true;
	}
	if (set->has[API_VERSIONS] || set->has[API_METADATA] || set->has[API_SASL_HANDSHAKE] ||
	    set->has[API_SASL_AUTHENTICATE])
		return fail(why, "no client can do without %s", item);
	return is_known ||
	       fail(why, "\"%s\" is neither admin nor a request's name, such as DeleteTopics",
	            item);
}

static bool parse_apis(const struct option_row *row, const char *text, void *value,
                       struct reason *why)
{
	return parse_list(text, value, add_api, why);
}

struct chosen {
	const struct option_row *row;
	int *bits;
};

static bool add_choice(void *value, const char *item, struct reason *why)
{
	const struct chosen *chosen = value;
	int index;

	if (!parse_choice(chosen->row, item, &index, why))
		return false;
	*chosen->bits |= 1 << index;
	return true;
}

static bool parse_choices(const struct option_row *row, const char *text, void *value,
                          struct reason *why)
{
	return parse_list(text, &(struct chosen){row, value}, add_choice, why);
}

static bool add_broker_port(port_map *map, struct broker_port mapped, const char *item,
                            struct reason *why)
{
	EACH(earlier, *map) {
		if (earlier->broker == mapped.broker || earlier->port == mapped.port)
			return fail(why, "\"%s\" repeats a broker or a port", item);
	}
	if (map->count == MAPPED_BROKERS_MAX)
		return fail(why, "it names more than %d brokers", MAPPED_BROKERS_MAX);
	map->items = must(reallocarray(map->items, (size_t)map->count + 1, sizeof(*map->items)));
	map->items[map->count++] = mapped;
	return true;
}

static bool add_broker_ports(void *value, const char *item, struct reason *why)
{
	char *end;
	long first = strtol(item, &end, 10);
	long last = end != item && *end == '-' ? strtol(end + 1, &end, 10) : first;
	long port = end != item && *end == ':' ? strtol(end + 1, &end, 10) : 0;

	if (*end || first < 0 || last < first || last > INT32_MAX || port < 1 || port > UINT16_MAX)
		return fail(why, "\"%s\" is not BROKER:PORT or FIRST-LAST:PORT, such as 1001:9093",
		            item);
	if (port + (last - first) > UINT16_MAX)
		return fail(why, "\"%s\" needs ports above 65535", item);
	for (long broker = first; broker <= last; broker++) {
		if (!add_broker_port(value, (struct broker_port){(int32_t)broker, (uint16_t)port++},
		                     item, why))
			return false;
	}
	return true;
}

static bool parse_port_map(const struct option_row *row, const char *text, void *value,
                           struct reason *why)
{
	return parse_list(text, value, add_broker_ports, why);
}

static void format_text(const struct option_row *row, const void *value, FILE *out)
{
	fputs(*(char *const *)value, out);
}

static void format_scaled(const struct unit *units, int64_t value, FILE *out)
{
	const struct unit *unit = best_unit(units, value);

	fprintf(out, "%" PRId64 "%s", value / unit->factor, unit->name);
}

static void format_number(const struct option_row *row, const void *value, FILE *out)
{
	format_scaled(no_units, *(const int64_t *)value, out);
}

static void format_size(const struct option_row *row, const void *value, FILE *out)
{
	format_scaled(size_units, *(const int64_t *)value, out);
}

static void format_duration(const struct option_row *row, const void *value, FILE *out)
{
	format_scaled(time_units, *(const int64_t *)value, out);
}

static void format_choice(const struct option_row *row, const void *value, FILE *out)
{
	fputs(row->choices[*(const int *)value], out);
}

static void format_address(const struct option_row *row, const void *value, FILE *out)
{
	const struct address *address = value;

	fputs(address_format(address->host, address->port).text, out);
}

static void format_addresses(const struct option_row *row, const void *value, FILE *out)
{
	const address_list *list = value;

	EACH(address, *list) {
		fputs(address == list->items ? "" : ", ", out);
		format_address(row, address, out);
	}
}

static void format_names(const struct option_row *row, const void *value, FILE *out)
{
	const name_list *list = value;

	EACH(name, *list)
		fprintf(out, "%s%s", name == list->items ? "" : ", ", *name);
}

static void format_ranges(const struct option_row *row, const void *value, FILE *out)
{
	const range_list *list = value;

	EACH(range, *list)
		fprintf(out, "%s%s", range == list->items ? "" : ", ", range_format(range).text);
}

static void format_choices(const struct option_row *row, const void *value, FILE *out)
{
	int bits = *(const int *)value;

	for (int i = 0; row->choices[i]; i++) {
		if (bits & 1 << i)
			fprintf(out, "%s%s", row->choices[i], bits >> i > 1 ? ", " : "");
	}
}

static void format_apis(const struct option_row *row, const void *value, FILE *out)
{
	const struct api_set *set = value;
	int printed = 0;

	for (int16_t key = 0; key < (int16_t)API_KEY_COUNT; key++) {
		if (set->has[key])
			fprintf(out, "%s%s", printed++ ? ", " : "", api_find(key)->name);
	}
}

static void format_secret(const struct option_row *row, const void *value, FILE *out)
{
	fputs("(hidden)", out);
}

static void format_port_map(const struct option_row *row, const void *value, FILE *out)
{
	const port_map *map = value;

	for (int32_t first = 0, last = 0; first < map->count; first = ++last) {
		const struct broker_port *start = &map->items[first];

		while (last + 1 < map->count &&
		       map->items[last + 1].broker - 1 == map->items[last].broker &&
		       map->items[last + 1].port - 1 == map->items[last].port)
			last++;
		fprintf(out, "%s%d", first == 0 ? "" : ", ", start->broker);
		if (last > first)
			fprintf(out, "-%d", map->items[last].broker);
		fprintf(out, ":%u", start->port);
	}
}

static void free_text(void *value)
{
	free(*(char **)value);
	*(char **)value = NULL;
}

/* For any array whose items own nothing. */
static void free_list(void *value)
{
	address_list list;

	memcpy(&list, value, sizeof(list));
	free(list.items);
	memset(value, 0, sizeof(list));
}

static void free_id_source(void *value)
{
	free_text(&((struct id_source *)value)->name);
}

static void free_names(void *value)
{
	name_list *list = value;

	EACH(name, *list)
		free(*name);
	free(list->items);
	*list = (name_list){0};
}

const struct value_type value_text = {
    .placeholder = "TEXT",
    .parse = parse_text,
    .format = format_text,
    .free = free_text,
};

const struct value_type value_names = {
    .placeholder = "TOPIC[,...]",
    .parse = parse_names,
    .format = format_names,
    .free = free_names,
};

const struct value_type value_secret = {
    .placeholder = "SECRET",
    .parse = parse_text,
    .format = format_secret,
    .free = free_text,
};

const struct value_type value_apis = {
    .placeholder = "API[,...]",
    .parse = parse_apis,
    .format = format_apis,
};

const struct value_type value_ranges = {
    .placeholder = "RANGE[,...]",
    .parse = parse_ranges,
    .format = format_ranges,
    .free = free_list,
};

const struct value_type value_choices = {
    .placeholder = "WORD[,...]",
    .parse = parse_choices,
    .format = format_choices,
};

const struct value_type value_id_source = {
    .placeholder = "key|header:NAME|json:PATH",
    .parse = parse_id_source,
    .format = format_id_source,
    .free = free_id_source,
};

const struct value_type value_path = {
    .placeholder = "PATH",
    .parse = parse_path,
    .format = format_text,
    .free = free_text,
};

const struct value_type value_host = {
    .placeholder = "HOST",
    .parse = parse_host,
    .format = format_text,
    .free = free_text,
};

const struct value_type value_number = {
    .placeholder = "N",
    .parse = parse_number,
    .format = format_number,
};

const struct value_type value_number_or_auto = {
    .placeholder = "N",
    .parse = parse_number_or_auto,
    .format = format_number,
};

const struct value_type value_size = {
    .placeholder = "SIZE",
    .parse = parse_size,
    .format = format_size,
};

const struct value_type value_duration = {
    .placeholder = "DURATION",
    .parse = parse_duration,
    .format = format_duration,
};

const struct value_type value_choice = {
    .placeholder = "WORD",
    .parse = parse_choice,
    .format = format_choice,
};

const struct value_type value_address = {
    .placeholder = "HOST:PORT",
    .parse = parse_address,
    .format = format_address,
};

const struct value_type value_addresses = {
    .placeholder = "HOST:PORT[,...]",
    .parse = parse_addresses,
    .format = format_addresses,
    .free = free_list,
};

const struct value_type value_port_map = {
    .placeholder = "BROKER:PORT[,...]",
    .parse = parse_port_map,
    .format = format_port_map,
    .free = free_list,
};
