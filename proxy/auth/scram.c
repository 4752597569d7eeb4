#include "proxy/auth/scram.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#define NONCE_BYTES 24
#define NO_BINDING "n,,"

/* --- Text --- */

static void put_text(struct sink *out, const char *text)
{
	sink_put(out, text, strlen(text));
}

static void put_span(struct sink *out, struct span bytes)
{
	sink_put(out, bytes.data, bytes.len);
}

static void put_number(struct sink *out, int number)
{
	char text[sizeof("-2147483648")];

	sink_put(out, text, (size_t)snprintf(text, sizeof(text), "%d", number));
}

static void put_base64(struct sink *out, struct span bytes)
{
	uint8_t *room = must(sink_room(out, (bytes.len + 2) / 3 * 4 + 1));

	out->len += (size_t)EVP_EncodeBlock(room, bytes.data, (int)bytes.len);
}

/* Returns how many bytes it has put in `to`, or 0 if it is malformed or they do not fit. */
static size_t read_base64(struct span text, uint8_t *to, size_t room)
{
	uint8_t bytes[SCRAM_SALT_MAX + 3];
	int len = text.len > 0 && text.len <= sizeof(bytes) / 3 * 4
	              ? EVP_DecodeBlock(bytes, text.data, (int)text.len)
	              : 0;

	for (size_t end = text.len; len > 0 && text.data[end - 1] == '='; end--)
		len--;
	if (len <= 0 || (size_t)len > room)
		return 0;
	memcpy(to, bytes, (size_t)len);
	return (size_t)len;
}

/* Takes the value of the next attribute, which must have that name, such as "r=". */
static struct span take_attribute(struct cursor *in, const char *name)
{
	if (!span_equal(cursor_take(in, strlen(name)), span_of(name)))
		cursor_fail(in, "an attribute is missing");
	return cursor_until(in, ',');
}

static bool read_salt(struct span salt, struct span iterations, struct scram_salt *to)
{
	to->len = read_base64(salt, to->bytes, sizeof(to->bytes));
	to->iterations = 0;
	for (size_t i = 0; i < iterations.len && to->iterations <= SCRAM_ITERATIONS_MAX; i++) {
		if (iterations.data[i] < '0' || iterations.data[i] > '9')
			return false;
		to->iterations = to->iterations * 10 + (iterations.data[i] - '0');
	}
	return to->len > 0 && to->iterations >= SCRAM_ITERATIONS_MIN &&
	       to->iterations <= SCRAM_ITERATIONS_MAX;
}

static void put_name(struct sink *out, const char *name)
{
	for (; *name; name++) {
		if (*name == ',' || *name == '=')
			put_text(out, *name == ',' ? "=2C" : "=3D");
		else
			sink_put(out, name, 1);
	}
}

static bool read_name(struct span text, char name[USER_NAME_MAX + 1])
{
	struct cursor in = cursor_over(text);
	size_t len = 0;

	while (cursor_left(&in) > 0 && len < USER_NAME_MAX) {
		char letter = (char)cursor_int8(&in);
		struct span code = letter == '=' ? cursor_take(&in, 2) : span_of("3D");

		if (span_equal(code, span_of("2C")))
			letter = ',';
		else if (!letter || !span_equal(code, span_of("3D")))
			return false;
		name[len++] = letter;
	}
	name[len] = '\0';
	return len > 0 && cursor_left(&in) == 0;
}

static void add_to_nonce(struct scram *scram)
{
	uint8_t bytes[NONCE_BYTES];

	must(RAND_bytes(bytes, sizeof(bytes)) == 1 ? scram : NULL);
	put_base64(&scram->nonce, (struct span){bytes, sizeof(bytes)});
}

/* --- Keys --- */

static const EVP_MD *digest_of(enum mechanism mechanism)
{
	return mechanism == MECHANISM_SCRAM_256 ? EVP_sha256() : EVP_sha512();
}

size_t scram_key_size(enum mechanism mechanism)
{
	return (size_t)EVP_MD_get_size(digest_of(mechanism));
}

static struct span sign(enum mechanism mechanism, const uint8_t *key, struct span text,
                        uint8_t to[SCRAM_KEY_MAX])
{
	size_t size = scram_key_size(mechanism);

	return (struct span){
	    must(HMAC(digest_of(mechanism), key, (int)size, text.data, text.len, to, NULL)), size};
}

static void hash(enum mechanism mechanism, const uint8_t *key, uint8_t to[SCRAM_KEY_MAX])
{
	must(EVP_Digest(key, scram_key_size(mechanism), to, NULL, digest_of(mechanism), NULL)
	         ? to
	         : NULL);
}

void scram_derive(struct scram_secret *secret, struct span password)
{
	const struct scram_salt *salt = &secret->salt;
	enum mechanism mechanism = salt->mechanism;
	uint8_t salted[SCRAM_KEY_MAX];

	must(PKCS5_PBKDF2_HMAC((const char *)password.data, (int)password.len, salt->bytes,
	                       (int)salt->len, salt->iterations, digest_of(mechanism),
	                       (int)scram_key_size(mechanism), salted)
	         ? salted
	         : NULL);
	sign(mechanism, salted, span_of("Client Key"), secret->keys.client);
	sign(mechanism, salted, span_of("Server Key"), secret->keys.server);
	hash(mechanism, secret->keys.client, secret->keys.stored);
	OPENSSL_cleanse(salted, sizeof(salted));
}

/* Turns the client's key into its proof, and the proof into the key. */
static void mask(const struct scram *scram, uint8_t bytes[SCRAM_KEY_MAX])
{
	uint8_t room[SCRAM_KEY_MAX];
	struct span signature = sign(scram->secret.salt.mechanism, scram->secret.keys.stored,
	                             sink_span(&scram->transcript), room);

	for (size_t i = 0; i < signature.len; i++)
		bytes[i] ^= signature.data[i];
}

static void put_verifier(const struct scram *scram, struct sink *out)
{
	uint8_t room[SCRAM_KEY_MAX];

	put_text(out, "v=");
	put_base64(out, sign(scram->secret.salt.mechanism, scram->secret.keys.server,
	                     sink_span(&scram->transcript), room));
}

/* Adds a message to what both sides sign. */
static void note(struct scram *scram, struct span message)
{
	if (scram->transcript.len > 0)
		put_text(&scram->transcript, ",");
	put_span(&scram->transcript, message);
	must(scram->transcript.failed || scram->nonce.failed ? NULL : scram);
}

void scram_free(struct scram *scram)
{
	sink_free(&scram->transcript);
	sink_free(&scram->nonce);
	sink_free(&scram->binding);
	OPENSSL_cleanse(scram, sizeof(*scram));
}

/* --- The client --- */

void scram_client_first(struct scram *scram, const char *user, struct sink *out)
{
	add_to_nonce(scram);
	put_text(&scram->transcript, "n=");
	put_name(&scram->transcript, user);
	put_text(&scram->transcript, ",r=");
	put_span(&scram->transcript, sink_span(&scram->nonce));
	put_text(out, NO_BINDING);
	put_span(out, sink_span(&scram->transcript));
}

bool scram_client_challenged(struct scram *scram, struct span token)
{
	struct cursor in = cursor_over(token);
	struct span nonce = take_attribute(&in, "r="), salt = take_attribute(&in, "s="),
	            iterations = take_attribute(&in, "i=");

	if (in.error || nonce.len <= scram->nonce.len ||
	    memcmp(nonce.data, scram->nonce.data, scram->nonce.len) != 0)
		return false;
	scram->nonce.len = 0;
	put_span(&scram->nonce, nonce);
	note(scram, token);
	return read_salt(salt, iterations, &scram->secret.salt);
}

void scram_client_final(struct scram *scram, struct sink *out)
{
	uint8_t proof[SCRAM_KEY_MAX];

	put_text(out, "c=");
	put_base64(out, span_of(NO_BINDING));
	put_text(out, ",r=");
	put_span(out, sink_span(&scram->nonce));
	note(scram, sink_span(out));
	mask(scram, memcpy(proof, scram->secret.keys.client, sizeof(proof)));
	put_text(out, ",p=");
	put_base64(out, (struct span){proof, scram_key_size(scram->secret.salt.mechanism)});
}

bool scram_client_convinced(const struct scram *scram, struct span token)
{
	struct cursor in = cursor_over(token);
	struct sink expected = {0};

	put_verifier(scram, &expected);

	bool convinced = span_equal(cursor_until(&in, ','), sink_span(&expected));
	sink_free(&expected);
	return convinced;
}

/* --- The server --- */

bool scram_server_first(struct scram *scram, struct span token, char user[USER_NAME_MAX + 1])
{
	struct cursor in = cursor_over(token);
	struct span flag = cursor_until(&in, ','), acting = cursor_until(&in, ',');
	struct span bare = {in.at, cursor_left(&in)};
	struct span name = take_attribute(&in, "n="), nonce = take_attribute(&in, "r=");

	if (in.error || nonce.len == 0 ||
	    !(span_equal(flag, span_of("n")) || span_equal(flag, span_of("y"))))
		return false;
	/* Nobody may act as another. */
	if (acting.len > 0 &&
	    (acting.len < 2 || !span_equal((struct span){acting.data + 2, acting.len - 2}, name)))
		return false;
	put_base64(&scram->binding, (struct span){token.data, token.len - bare.len});
	put_span(&scram->nonce, nonce);
	add_to_nonce(scram);
	note(scram, bare);
	return read_name(name, user);
}

void scram_server_challenge(struct scram *scram, struct sink *out)
{
	const struct scram_salt *salt = &scram->secret.salt;

	put_text(out, "r=");
	put_span(out, sink_span(&scram->nonce));
	put_text(out, ",s=");
	put_base64(out, (struct span){salt->bytes, salt->len});
	put_text(out, ",i=");
	put_number(out, salt->iterations);
	note(scram, sink_span(out));
}

/* librdkafka before 2.6.1 puts its own nonce in front once more. */
static bool ends_with(struct span text, struct span end)
{
	return text.len >= end.len &&
	       memcmp(text.data + text.len - end.len, end.data, end.len) == 0;
}

bool scram_server_final(struct scram *scram, struct span token, struct sink *out)
{
	enum mechanism mechanism = scram->secret.salt.mechanism;
	const uint8_t *last = token.len ? memrchr(token.data, ',', token.len) : NULL;
	struct span unproved = {token.data, last ? (size_t)(last - token.data) : 0};
	struct cursor in = cursor_over(unproved), end = cursor_over(token);
	struct span binding = take_attribute(&in, "c="), nonce = take_attribute(&in, "r=");
	uint8_t key[SCRAM_KEY_MAX], stored[SCRAM_KEY_MAX];
	size_t size = scram_key_size(mechanism);

	cursor_take(&end, unproved.len + 1);
	if (in.error || !span_equal(binding, sink_span(&scram->binding)) ||
	    !ends_with(nonce, sink_span(&scram->nonce)) ||
	    read_base64(take_attribute(&end, "p="), key, sizeof(key)) != size)
		return false;
	note(scram, unproved);
	mask(scram, key);
	hash(mechanism, key, stored);
	OPENSSL_cleanse(key, sizeof(key));
	if (CRYPTO_memcmp(stored, scram->secret.keys.stored, size) != 0)
		return false;
	put_verifier(scram, out);
	return true;
}

/* --- Stored secrets --- */

void scram_secret_write(const struct scram_secret *secret, struct sink *out)
{
	size_t size = scram_key_size(secret->salt.mechanism);

	put_text(out, mechanism_names[secret->salt.mechanism]);
	put_text(out, "$");
	put_number(out, secret->salt.iterations);
	put_text(out, ":");
	put_base64(out, (struct span){secret->salt.bytes, secret->salt.len});
	put_text(out, "$");
	put_base64(out, (struct span){secret->keys.stored, size});
	put_text(out, ":");
	put_base64(out, (struct span){secret->keys.server, size});
}

bool scram_secret_read(struct span text, struct scram_secret *secret)
{
	struct cursor in = cursor_over(text);
	enum mechanism mechanism = mechanism_named(cursor_until(&in, '$'));
	struct span iterations = cursor_until(&in, ':'), salt = cursor_until(&in, '$'),
	            stored = cursor_until(&in, ':');

	*secret = (struct scram_secret){.salt.mechanism = mechanism};
	return mechanism_is((int)mechanism, WITH_SCRAM) &&
	       read_salt(salt, iterations, &secret->salt) &&
	       read_base64(stored, secret->keys.stored, SCRAM_KEY_MAX) ==
	           scram_key_size(mechanism) &&
	       read_base64(cursor_rest(&in), secret->keys.server, SCRAM_KEY_MAX) ==
	           scram_key_size(mechanism);
}

enum mechanism mechanism_named(struct span name)
{
	enum mechanism mechanism = MECHANISM_PLAIN;

	while (mechanism < MECHANISM_COUNT &&
	       !span_equal(name, span_of(mechanism_names[mechanism])))
		mechanism++;
	return mechanism;
}
