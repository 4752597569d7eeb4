#include "protocol/proxy_header.h"
#include "proxy/auth/hasher.h"
#include "proxy/config/subject.h"
#include "tests/unit/support.h"

/* The example of RFC 7677: "user" with the password "pencil". */
#define NONCE "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
#define CLIENT_NONCE "rOprNGfwEbeRWgbNEkqO"
#define CHALLENGE "r=" NONCE ",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"
#define PROOF "c=biws,r=" NONCE ",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
#define VERIFIER "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="

static struct scram client, server;
static struct sink tokens[4];
static char user[USER_NAME_MAX + 1];

static void forget(void)
{
	scram_free(&client);
	scram_free(&server);
	for (size_t i = 0; i < COUNT_OF(tokens); i++)
		sink_free(&tokens[i]);
}

TestSuite(auth, .fini = forget);

static void put(struct sink *out, const char *text)
{
	sink_put(out, text, strlen(text));
}

static void begin_example(void)
{
	client.secret.salt.mechanism = MECHANISM_SCRAM_256;
	put(&client.nonce, CLIENT_NONCE);
	put(&client.transcript, "n=user,r=" CLIENT_NONCE);
}

Test(auth, the_client_agrees_with_the_rfc)
{
	begin_example();
	cr_assert(scram_client_challenged(&client, LITERAL(CHALLENGE)));
	scram_derive(&client.secret, LITERAL("pencil"));
	scram_client_final(&client, tokens);
	assert_span(sink_span(tokens), LITERAL(PROOF));
	cr_assert(scram_client_convinced(&client, LITERAL(VERIFIER)));
	cr_assert_not(scram_client_convinced(&client, LITERAL("v=")));
}

Test(auth, the_client_refuses_a_weak_or_foreign_challenge)
{
	static const char *const challenges[] = {"r=" NONCE ",s=W22ZaJ0S,i=4095",
	                                         "r=" NONCE ",s=W22ZaJ0S,i=99999999999",
	                                         "r=" NONCE ",s=,i=4096",
	                                         "r=x" NONCE ",s=W22ZaJ0S,i=4096",
	                                         "r=" CLIENT_NONCE ",s=W22ZaJ0S,i=4096",
	                                         ""};

	for (size_t i = 0; i < COUNT_OF(challenges); i++) {
		begin_example();
		cr_assert_not(scram_client_challenged(&client, span_of(challenges[i])), "%s",
		              challenges[i]);
		forget();
	}
}

/* Up to the client's proof, against a secret that has been through its stored form. */
static void converse(enum mechanism mechanism, const char *password)
{
	struct scram_secret secret = {{mechanism, SCRAM_ITERATIONS_MIN, 5, "salty"}};

	scram_derive(&secret, LITERAL("right"));
	scram_secret_write(&secret, &tokens[3]);
	cr_assert(scram_secret_read(sink_span(&tokens[3]), &server.secret));
	tokens[3].len = 0;

	client.secret.salt.mechanism = mechanism;
	scram_client_first(&client, "a=b,c", &tokens[0]);
	cr_assert(scram_server_first(&server, sink_span(&tokens[0]), user));
	cr_assert_str_eq(user, "a=b,c");
	scram_server_challenge(&server, &tokens[1]);
	cr_assert(scram_client_challenged(&client, sink_span(&tokens[1])));
	scram_derive(&client.secret, span_of(password));
	scram_client_final(&client, &tokens[2]);
}

Test(auth, the_server_takes_the_right_password_and_no_other)
{
	for (int i = 0; i < 4; i++) {
		converse(i % 2 ? MECHANISM_SCRAM_256 : MECHANISM_SCRAM_512,
		         i < 2 ? "right" : "wrong");
		cr_assert_eq(scram_server_final(&server, sink_span(&tokens[2]), &tokens[3]), i < 2);
		cr_assert_eq(scram_client_convinced(&client, sink_span(&tokens[3])), i < 2);
		forget();
	}
}

Test(auth, no_cut_or_damaged_proof_is_accepted)
{
	converse(MECHANISM_SCRAM_256, "right");

	size_t transcript_len = server.transcript.len;
	/* The last two letters of Base64 carry bits that mean nothing. */
	for (size_t i = 0; i < tokens[2].len - 2; i++) {
		cr_assert_not(
		    scram_server_final(&server, (struct span){tokens[2].data, i}, &tokens[3]));
		tokens[2].data[i] ^= 1;
		cr_assert_not(scram_server_final(&server, sink_span(&tokens[2]), &tokens[3]));
		tokens[2].data[i] ^= 1;
		server.transcript.len = transcript_len;
	}
	cr_assert(scram_server_final(&server, sink_span(&tokens[2]), &tokens[3]));
}

Test(auth, a_first_token_may_name_only_its_own_user)
{
	static const char *const refused[] = {"n,a=admin,n=user,r=x",
	                                      "p=tls-unique,,n=user,r=x",
	                                      "n,,n=,r=x",
	                                      "n,,n=a=2,r=x",
	                                      "n,,n=user",
	                                      "n,a,n=user,r=x",
	                                      ""};

	for (size_t i = 0; i < COUNT_OF(refused); i++)
		cr_assert_not(scram_server_first(&server, span_of(refused[i]), user), "%s",
		              refused[i]);
	cr_assert(
	    scram_server_first(&server, LITERAL("n,a=user,n=user,r=x,tokenauth=false"), user));
}

static bool in_range(const char *range_text, const char *ip_text)
{
	struct ip_range range, single;
	struct reason why;

	cr_assert(range_parse(range_text, &range, &why) && range_parse(ip_text, &single, &why));
	return ranges_contain(&(range_list){&range, 1}, &single.ip);
}

Test(auth, ranges_end_where_they_should)
{
	static const char *const malformed[] = {"10.1",      "010.0.0.1",   "10.0.0.0/33",
	                                        "10.0.0.0/", "10.0.0.0/-1", "::/129",
	                                        "host",      "10.0.0.0/8x"};
	struct ip_range range;
	struct reason why;

	cr_assert(in_range("192.0.2.64/27", "192.0.2.95") &&
	          !in_range("192.0.2.64/27", "192.0.2.96"));
	cr_assert(in_range("192.0.2.1", "::ffff:192.0.2.1") && !in_range("192.0.2.1", "192.0.2.0"));
	cr_assert(in_range("2001:db8::/32", "2001:db8:ffff::1") && !in_range("0.0.0.0/0", "::1"));
	for (size_t i = 0; i < COUNT_OF(malformed); i++)
		cr_assert_not(range_parse(malformed[i], &range, &why), "%s", malformed[i]);
}

static const char *read_header(struct span bytes, struct proxy_header *header)
{
	struct cursor in = cursor_over(bytes);

	return proxy_header_read(&in, header) ? NULL : in.error;
}

Test(auth, a_proxy_header_gives_its_source_and_its_size)
{
	struct span four = LITERAL(PROXY_SIGNATURE "\x21\x11\0\x10"
	                                           "\xc0\0\2\7"
	                                           "\x7f\0\0\1"
	                                           "\x12\x34\x23\x84"
	                                           "\4\0\1x");
	struct proxy_header header;

	cr_assert_null(read_header((struct span){four.data, PROXY_HEADER_MIN_SIZE}, &header));
	cr_assert(header.size == four.len && !header.has_source);
	cr_assert_null(read_header(four, &header));
	cr_assert(header.has_source && header.port == 0x1234);
	cr_assert_str_eq(ip_format(&header.ip).text, "192.0.2.7");

	cr_assert_null(read_header(LITERAL(PROXY_SIGNATURE "\x20\0\0\0"), &header));
	cr_assert_not(header.has_source);
	cr_assert_not_null(read_header(LITERAL(PROXY_SIGNATURE "\x21\x21\0\1x"), &header));
	cr_assert_not_null(read_header(LITERAL(PROXY_SIGNATURE "\x21\x11\x10\0"), &header));
	cr_assert_not_null(read_header(LITERAL("PROXY TCP4 192.0.2.7"), &header));
}

static struct loop loop;
static struct hasher *hasher;
static struct sink order;

static void on_hashed(void *name, const struct scram_keys *keys);

static void hash(const char *name, int iterations, bool urgent)
{
	struct scram_salt salt = {MECHANISM_SCRAM_256, iterations, 1};

	cr_assert(hashing_start(hasher, (struct hashing_request){
	                                    .loop = &loop,
	                                    .salt = &salt,
	                                    .password = span_of("pencil"),
	                                    .urgent = urgent,
	                                    .done = on_hashed,
	                                    .owner = (void *)name,
	                                }));
}

static void on_hashed(void *name, const struct scram_keys *keys)
{
	put(&order, name);
	if (order.len == strlen("first "))
		hash("urgent ", SCRAM_ITERATIONS_MIN, true);
	if (order.len == strlen("first urgent slow "))
		loop_stop(&loop);
}

Test(auth, an_urgent_hashing_overtakes_one_that_has_begun)
{
	struct reason why;

	cr_assert(loop_init(&loop, "/dev/null", &why), "%s", why.text);
	hasher = must(hasher_new(&(struct reason){0}));
	hash("first ", SCRAM_ITERATIONS_MIN, false);
	hash("slow ", SCRAM_ITERATIONS_MAX, false);
	loop_run(&loop);
	hasher_free(hasher);
	loop_free(&loop);

	cr_assert(span_equal(sink_span(&order), span_of("first urgent slow ")));
	sink_free(&order);
}

Test(auth, a_subject_is_spelt_as_a_certificate_has_it)
{
	static const char *const cases[][2] = {
	    {"orders", "orders"},
	    {"CN=a b, OU=c,O=d", "CN=a b,OU=c,O=d"},
	    {"subject=cn = a , emailAddress = b@c", "CN=a,emailAddress=b@c"},
	    {"User:CN=a\\, b=c\\ ,O=\\", "CN=a\\, b=c\\ ,O=\\"},
	    {"=,,", "=,,"}};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		char *subject = subject_normalise(cases[i][0]);

		cr_assert(strcmp(subject, cases[i][1]) == 0, "%s", subject);
		free(subject);
	}
}
