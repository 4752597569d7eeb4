#include "proxy/admin/json.h"

#include "proxy/base/log.h"

static void print(void *out, const char *text, size_t len)
{
	fwrite(text, 1, len, out);
}

yajl_gen json_begin(FILE *out)
{
	yajl_gen json = must(yajl_gen_alloc(NULL));

	yajl_gen_config(json, yajl_gen_print_callback, print, out);
	yajl_gen_map_open(json);
	return json;
}

void json_end(yajl_gen json, FILE *out)
{
	yajl_gen_map_close(json);
	yajl_gen_free(json);
	fputc('\n', out);
}

void put_span(yajl_gen json, struct span text)
{
	struct log_text printable = log_escape_span(text);

	yajl_gen_string(json, (const uint8_t *)printable.text, strlen(printable.text));
}

void put_text(yajl_gen json, const char *text)
{
	if (text)
		put_span(json, span_of(text));
	else
		yajl_gen_null(json);
}

void text_field(yajl_gen json, const char *name, const char *text)
{
	put_text(json, name);
	put_text(json, text);
}

void reason_field(yajl_gen json, const char *name, const struct reason *why)
{
	text_field(json, name, *why->text ? why->text : NULL);
}

void number_field(yajl_gen json, const char *name, int64_t number)
{
	put_text(json, name);
	yajl_gen_integer(json, number);
}

void flag_field(yajl_gen json, const char *name, bool flag)
{
	put_text(json, name);
	yajl_gen_bool(json, flag);
}

void open_list(yajl_gen json, const char *name)
{
	put_text(json, name);
	yajl_gen_array_open(json);
}
