#include "proxy/auth/oauth.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <yajl/yajl_tree.h>

#include "proxy/config/access.h"

#define SEPARATOR '\1'
#define BEARER "auth=Bearer "
#define SECONDS_MAX 1e11
#define NAME_DIGEST_SIZE 16

/* --- JSON --- */

static yajl_val parse_json(struct span bytes)
{
	char *text = xspandup(bytes);
	yajl_val tree = yajl_tree_parse(text, NULL, 0);

	free_secret(text);
	return tree;
}

/* Of two with one name the last counts, as it does for the brokers. */
static yajl_val member(yajl_val object, const char *name)
{
	for (size_t i = YAJL_IS_OBJECT(object) ? object->u.object.len : 0; i > 0; i--) {
		if (strcmp(object->u.object.keys[i - 1], name) == 0)
			return object->u.object.values[i - 1];
	}
	return NULL;
}

/* NULL unless it is a string or a number. */
static const char *text_of(yajl_val value)
{
	return YAJL_IS_NUMBER(value) ? value->u.number.r : YAJL_GET_STRING(value);
}

/* Some issuers give seconds as a string. NEVER if they are missing. */
static msec seconds_of(yajl_val value)
{
	const char *text = text_of(value);
	char *end;

	if (!text)
		return NEVER;

	double seconds = strtod(text, &end);
	return seconds >= 0 && seconds < SECONDS_MAX && end > text ? (msec)(seconds * SECOND)
	                                                           : NEVER;
}

/*
 * Decoded, a NUL would cut a claim short and a lone surrogate would become "?", so that two
 * subjects could look alike. "\u" therefore becomes "%u", and "%" is doubled.
 */
static yajl_val parse_without_unicode_escapes(struct span json)
{
	uint8_t *text = xcalloc(2, json.len + 1), *end = text;

	for (size_t i = 0; i < json.len; i++) {
		*end++ = json.data[i];
		if (json.data[i] == '%')
			*end++ = '%';
		if (json.data[i] != '\\' || ++i == json.len)
			continue;
		end[-1] = json.data[i] == 'u' ? '%' : '\\';
		*end++ = json.data[i];
	}

	yajl_val tree = parse_json((struct span){text, (size_t)(end - text)});
	free(text);
	return tree;
}

/* NULL unless the token is a JWT. */
static yajl_val read_claims(struct span token)
{
	struct cursor in = cursor_over(token);

	cursor_until(&in, '.');

	struct span part = cursor_until(&in, '.');
	size_t padded = (part.len + 3) / 4 * 4;
	uint8_t *text = memset(xcalloc(2, padded + 1), '=', padded), *json = text + padded + 1;

	for (size_t i = 0; i < part.len; i++)
		text[i] = part.data[i] == '-' ? '+' : part.data[i] == '_' ? '/' : part.data[i];

	int len = EVP_DecodeBlock(json, text, (int)padded);
	yajl_val claims =
	    len > 0 ? parse_without_unicode_escapes((struct span){json, (size_t)len}) : NULL;
	free(text);
	return claims;
}

/* --- Claims --- */

msec oauth_lifetime(struct span token, msec wall)
{
	yajl_val claims = read_claims(token);
	msec expires = seconds_of(member(claims, "exp"));

	yajl_tree_free(claims);
	return expires == NEVER ? NEVER : expires - wall;
}

/* A claim has one value, or a list. */
static size_t count_values(yajl_val claim)
{
	return YAJL_IS_ARRAY(claim) ? claim->u.array.len : claim != NULL;
}

static const char *value_at(yajl_val claim, size_t index)
{
	const char *text = text_of(YAJL_IS_ARRAY(claim) ? claim->u.array.values[index] : claim);

	return text ? text : "";
}

struct reason oauth_describe(struct span token)
{
	static const char *const shown[][2] = {
	    {"aud", "audience"}, {"iss", "issuer"}, {"sub", "subject"}};
	yajl_val claims = read_claims(token);
	struct reason words = {""};

	for (size_t i = 0; claims && i < COUNT_OF(shown); i++) {
		yajl_val claim = member(claims, shown[i][0]);

		fail(&words, "%s%s%s %s", words.text, i > 0 ? ", " : "", claim ? "the" : "no",
		     shown[i][1]);
		for (size_t j = 0; j < MIN(count_values(claim), 2); j++)
			fail(&words, "%s \"%.60s\"", words.text, value_at(claim, j));
	}
	if (!claims)
		fail(&words, "no readable claims");
	yajl_tree_free(claims);
	return words;
}

static void put_claim(yajl_val claim, struct sink *out)
{
	sink_uvarint(out, count_values(claim));
	for (size_t i = 0; i < count_values(claim); i++)
		sink_put(out, value_at(claim, i), strlen(value_at(claim, i)) + 1);
}

static int compare_words(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

/* An issuer may list the same scopes in another order each time. */
static void put_scopes(yajl_val claim, struct sink *out)
{
	struct sink text = {0};
	size_t count = 0;
	char *rest;

	for (size_t i = 0; i < count_values(claim); i++) {
		sink_put(&text, value_at(claim, i), strlen(value_at(claim, i)));
		sink_int8(&text, ' ');
	}
	sink_int8(&text, 0);

	char **words = xcalloc(text.len + 1, sizeof(*words));
	for (char *next = must(text.failed ? NULL : text.data);
	     (words[count] = strtok_r(next, " ", &rest)); next = NULL)
		count++;
	qsort(words, count, sizeof(*words), compare_words);
	sink_uvarint(out, count);
	for (size_t i = 0; i < count; i++)
		sink_put(out, words[i], strlen(words[i]) + 1);
	free(words);
	sink_free(&text);
}

void oauth_name_client(struct span message, const char *subject_claim, char name[USER_NAME_MAX + 1])
{
	struct span token = oauth_read_message(message);
	yajl_val claims = read_claims(token);
	const char *subject = text_of(member(claims, subject_claim));
	const uint8_t *rest = subject ? token.data + token.len : message.data;
	uint8_t digest[SHA256_DIGEST_LENGTH];
	struct sink identity = {0};

	put_claim(member(claims, subject_claim), &identity);
	put_claim(member(claims, "iss"), &identity);
	put_scopes(member(claims, "scope"), &identity);
	put_scopes(member(claims, "scp"), &identity);
	sink_put(&identity, message.data, (size_t)(token.data - message.data));
	sink_put(&identity, rest, (size_t)(message.data + message.len - rest));
	SHA256(must(identity.failed ? NULL : identity.data), identity.len, digest);

	name += snprintf(name, USER_NAME_MAX + 1, "%.80s+", subject ? subject : "token");
	for (size_t i = 0; i < NAME_DIGEST_SIZE; i++)
		snprintf(name + 2 * i, sizeof("ff"), "%02x", digest[i]);
	explicit_bzero(identity.data, identity.len);
	sink_free(&identity);
	yajl_tree_free(claims);
}

/* --- Answers --- */

/* As RFC 6750 has it. */
static bool is_token(struct span text)
{
	for (size_t i = 0; i < text.len; i++) {
		if (!isalnum(text.data[i]) && !(text.data[i] && strchr("-._~+/=", text.data[i])))
			return false;
	}
	return text.len > 0;
}

/*
 * A token's own expiry comes first, since the brokers go by it. But if that has passed and the
 * answer gives a lifetime, this host's clock is the likelier fault.
 */
static msec lifetime_of(struct span token, yajl_val answer, msec wall)
{
	msec own = oauth_lifetime(token, wall), given = seconds_of(member(answer, "expires_in"));

	return own <= 0 && given != NEVER ? given : MIN(own, given);
}

bool oauth_read_answer(struct span answer, bool may_be_bare, msec wall, struct oauth_token *token,
                       struct reason *why)
{
	struct span text = span_trim(answer);
	yajl_val json = may_be_bare && is_token(text) ? NULL : parse_json(text);
	yajl_val field = member(json, "access_token");

	if (json || !may_be_bare)
		text = span_of(YAJL_GET_STRING(field));
	*token = (struct oauth_token){0};
	if (!is_token(text))
		fail(why, may_be_bare ? "neither a token alone nor JSON with an access_token"
		                      : "no JSON with an access_token");
	else if ((token->lifetime = lifetime_of(text, json, wall)) <= 0)
		fail(why, "a token that has expired, by this host's clock");
	else
		token->text = xspandup(text);
	if (YAJL_IS_STRING(field))
		explicit_bzero(field->u.string, strlen(field->u.string));
	yajl_tree_free(json);
	return token->text;
}

const char *oauth_read_error(struct span answer)
{
	static const char *const codes[] = {
	    "invalid_request",        "invalid_client", "invalid_grant", "unauthorized_client",
	    "unsupported_grant_type", "invalid_scope",  "access_denied"};
	yajl_val json = parse_json(answer);
	const char *given = text_of(member(json, "error")), *known = NULL;

	for (size_t i = 0; given && i < COUNT_OF(codes); i++)
		known = strcmp(given, codes[i]) == 0 ? codes[i] : known;
	yajl_tree_free(json);
	return known;
}

/* --- SASL messages --- */

void oauth_write_message(const char *token, const char *extensions, struct sink *out)
{
	static const char start[] = "n,,\1" BEARER;
	struct cursor list = cursor_over(span_of(extensions ? extensions : ""));
	struct span name, value;

	sink_put(out, start, strlen(start));
	sink_put(out, token, strlen(token));
	sink_int8(out, SEPARATOR);
	while (access_next_extension(&list, &name, &value)) {
		sink_put(out, name.data, name.len);
		sink_int8(out, '=');
		sink_put(out, value.data, value.len);
		sink_int8(out, SEPARATOR);
	}
	sink_int8(out, SEPARATOR);
}

/* A second token is refused, since a broker might judge another than the one that gives the name.
 */
struct span oauth_read_message(struct span message)
{
	if (message.len == 0 || memchr(message.data, 0, message.len))
		return (struct span){0};

	struct cursor in = cursor_over(message);
	cursor_until(&in, SEPARATOR);

	struct span scheme = cursor_take(&in, strlen(BEARER)), token = cursor_until(&in, SEPARATOR);
	bool is_valid = scheme.data &&
	                strncasecmp((const char *)scheme.data, BEARER, scheme.len) == 0 &&
	                is_token(token);

	while (is_valid && cursor_left(&in) > 0) {
		struct cursor pair = cursor_over(cursor_until(&in, SEPARATOR));

		is_valid = !span_equal(cursor_until(&pair, '='), span_of("auth"));
	}
	return is_valid ? token : (struct span){0};
}
