#include "proxy/auth/oauth.h"

#include <openssl/evp.h>

#include "proxy/auth/login_delay.h"
#include "tests/unit/support.h"

#define WALL (1000 * SECOND)

struct text {
	char text[512];
};

static struct text jwt(const char *claims)
{
	struct text token = {"e30."};

	EVP_EncodeBlock((uint8_t *)token.text + 4, (const uint8_t *)claims, (int)strlen(claims));
	return token;
}

/* -1 if the answer is refused. */
static msec lifetime_of(const char *claims, const char *fields)
{
	char *answer = xasprintf("{%s\"access_token\":\"%s\"}", fields, jwt(claims).text);
	struct oauth_token token;
	bool ok = oauth_read_answer(span_of(answer), false, WALL, &token, &(struct reason){""});

	free_secret(token.text);
	free(answer);
	return ok ? token.lifetime : -1;
}

Test(oauth, a_token_lasts_until_the_earlier_of_its_two_ends)
{
	cr_assert_eq(lifetime_of("{\"exp\":1060}", ""), MINUTE);
	cr_assert_eq(lifetime_of("{\"exp\":1060}", "\"expires_in\":3600,"), MINUTE);
	cr_assert_eq(lifetime_of("{\"exp\":9000}", "\"expires_in\":\"60\","), MINUTE);
	cr_assert_eq(lifetime_of("{\"exp\":1e300}", "\"expires_in\":null,"), NEVER);
	cr_assert_eq(lifetime_of("{\"exp\":999}", ""), -1);
	cr_assert_eq(lifetime_of("{\"exp\":999}", "\"expires_in\":60,"), MINUTE,
	             "the clock is fast");
}

static struct text name_of(const char *claims, const char *extensions)
{
	struct sink message = {0};
	struct text name;

	oauth_write_message(jwt(claims).text, extensions, &message);
	oauth_name_client(sink_span(&message), "sub", name.text);
	sink_free(&message);
	return name;
}

Test(oauth, a_client_keeps_its_name_over_a_renewal_and_shares_it_with_no_other_identity)
{
	static const char *const others[] = {
	    "{\"sub\":\"b\",\"iss\":\"i\"}", "{\"sub\":\"a\",\"iss\":\"j\"}",
	    "{\"sub\":\"a\",\"iss\":\"i\",\"scope\":\"s\"}",
	    "{\"sub\":\"a\",\"iss\":\"i\",\"sub\":\"b\"}", "{\"sub\":\"a\",\"scope\":\"i\"}"};
	struct text name = name_of("{\"sub\":\"a\",\"iss\":\"i\",\"jti\":1}", NULL);

	cr_assert(
	    strcmp(name.text, name_of("{\"iss\":\"i\",\"sub\":\"a\",\"exp\":2}", NULL).text) == 0);
	cr_assert(strcmp(name.text, name_of("{\"sub\":\"a\",\"iss\":\"i\"}", "pool=1").text) != 0);
	for (size_t i = 0; i < COUNT_OF(others); i++)
		cr_assert(strcmp(name.text, name_of(others[i], NULL).text) != 0, "%s", others[i]);
	cr_assert(strcmp(name_of("{\"jti\":1}", NULL).text, name_of("{\"jti\":2}", NULL).text) !=
	          0);
}

Test(oauth, escapes_keep_subjects_apart_and_the_order_of_scopes_does_not)
{
	static const char *const subjects[] = {"a",        "a\\u0000b", "a\\\\u0000b",
	                                       "a%u0000b", "a\\ud800",  "a?"};
	struct text names[COUNT_OF(subjects)], claims;

	for (size_t i = 0; i < COUNT_OF(subjects); i++) {
		snprintf(claims.text, sizeof(claims.text), "{\"sub\":\"%s\"}", subjects[i]);
		names[i] = name_of(claims.text, NULL);
		cr_assert_eq(names[i].text[0], 'a');
		for (size_t j = 0; j < i; j++)
			cr_assert(strcmp(names[i].text, names[j].text) != 0, "%s", subjects[i]);
	}
	cr_assert(strcmp(name_of("{\"sub\":\"a\",\"scope\":\"b c\"}", NULL).text,
	                 name_of("{\"sub\":\"a\",\"scope\":[\"c\",\"b\"]}", NULL).text) == 0);
}

Test(login_delay, it_has_a_cap_covers_an_ipv6_network_and_ends)
{
	struct login_delays *delays = login_delays_new(1);
	struct in6_addr guesser = {.s6_addr = {0x20, 1}}, neighbour = guesser,
	                far = {.s6_addr = {0x20, 2}};

	neighbour.s6_addr[15] = 1;
	for (int i = 0; i < 100; i++)
		login_delays_note(delays, &guesser, "app", false, WALL);
	cr_assert_eq(login_delay(delays, &neighbour, "other", WALL), LOGIN_DELAY_MAX);
	cr_assert_eq(login_delay(delays, &far, "app", WALL), 0);
	cr_assert_eq(login_delay(delays, &guesser, "app", WALL + FAILURES_LAST), 0);

	login_delays_note(delays, &guesser, "app", true, WALL);
	cr_assert_eq(login_delay(delays, &guesser, "app", WALL), 0);
	login_delays_note(delays, &guesser, "app", false, WALL);
	cr_assert_eq(login_delay(delays, &guesser, "app", WALL), LOGIN_DELAY_MAX);
	login_delays_free(delays);
}
