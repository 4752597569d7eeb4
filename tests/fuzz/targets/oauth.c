/* Input: who has written the text, and that text. */
#include "proxy/auth/oauth.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "proxy/config/access.h"
#include "proxy/config/subject.h"
#include "tests/fuzz/fuzz.h"

enum writer {
	ENDPOINT,
	COMMAND,
	CLIENT,
	CLAIMS, /* the target puts them into a JWT */
	EXTENSIONS,
	SUBJECT, /* of a [user] */
	WRITER_COUNT,
};

static void fuzz_message(struct span message)
{
	struct span token = oauth_read_message(message);
	char name[USER_NAME_MAX + 1];

	if (token.len == 0)
		return;
	assert(token.data > message.data && token.data + token.len <= message.data + message.len);
	oauth_name_client(message, "sub", name);
	assert(strlen(name) > 32 && strrchr(name, '+') == name + strlen(name) - 33);
	assert(*oauth_describe(token).text);
	oauth_lifetime(token, SOME_TIME);
}

/* No token and no extension can put anything else into the message. */
static void check_message(const char *token, const char *extensions)
{
	struct sink message = {0};

	oauth_write_message(token, extensions, &message);
	assert(span_equal(oauth_read_message(sink_span(&message)), span_of(token)));
	fuzz_message(sink_span(&message));
	sink_free(&message);
}

static void fuzz_answer(struct span answer, bool may_be_bare)
{
	struct oauth_token token;

	oauth_read_error(answer);
	if (!oauth_read_answer(answer, may_be_bare, SOME_TIME, &token, &(struct reason){""}))
		return;
	assert(token.lifetime > 0);
	check_message(token.text, NULL);
	free_secret(token.text);
}

static void fuzz_claims(struct span claims)
{
	char *token = memcpy(xcalloc(2, claims.len + 8), "e30.", sizeof("e30."));

	EVP_EncodeBlock((uint8_t *)token + strlen(token), claims.data, (int)claims.len);
	fuzz_answer(span_of(token), true);
	free(token);
}

static void fuzz_extensions(struct span text)
{
	struct access access = {.protocol = USES_SASL,
	                        .mechanism = MECHANISM_OAUTHBEARER,
	                        .oauth = {.file = (char[]){"token"}, .extensions = xspandup(text)}};

	if (access_check(&access, &(struct reason){""}))
		check_message("token", access.oauth.extensions);
	free(access.oauth.extensions);
}

static void fuzz_subject(struct span text)
{
	char *name = xspandup(text), *subject = subject_normalise(name);

	assert(strlen(subject) <= strlen(name));
	free(subject);
	free(name);
}

void fuzz(struct cursor *input)
{
	enum writer writer = choose(input, WRITER_COUNT);
	struct span text = cursor_rest(input);

	if (input->error)
		return;
	if (writer == CLIENT)
		fuzz_message(text);
	else if (writer == CLAIMS)
		fuzz_claims(text);
	else if (writer == SUBJECT)
		fuzz_subject(text);
	else if (writer == EXTENSIONS)
		fuzz_extensions(text);
	else
		fuzz_answer(text, writer == COMMAND);
}

void make_seeds(void)
{
	static const char *const texts[WRITER_COUNT] = {
	    [ENDPOINT] =
	        "{\"access_token\":\"a.e30.c\",\"expires_in\":\"9\",\"error\":\"invalid_scope\"}",
	    [COMMAND] = " e30.eyJleHAiOjJlOX0.c\r\n",
	    [CLIENT] = "n,a=me,\1auth=Bearer e30.eyJzdWIiOjF9.c\1a=b\1\1",
	    [CLAIMS] = "{\"sub\":\"a\",\"iss\":1,\"aud\":[\"b\",{}],\"scope\":[],\"exp\":1.8e9}",
	    [EXTENSIONS] = "a=b, cd = e=f",
	    [SUBJECT] = "User:cn = a\\, b, O=c"};

	for (enum writer writer = ENDPOINT; writer < WRITER_COUNT; writer++) {
		struct sink text = {0};

		sink_put(&text, texts[writer], strlen(texts[writer]));
		add_seed(OPTIONS(writer), &text);
	}
}
