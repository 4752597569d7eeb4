#include "proxy/auth/kerberos.h"

#include "config.h"

#if HAVE_KERBEROS
#include <errno.h>
#include <gssapi/gssapi_ext.h>
#include <gssapi/gssapi_krb5.h>
#include <unistd.h>

#define NO_SECURITY_LAYER 1
#define LAYER_OFFER_SIZE 4

struct kerberos_login {
	gss_cred_id_t ticket;
	gss_name_t service;
	gss_ctx_id_t context;
	bool is_established;
};

/* Everything is freed by ticket_request_free(), whichever step has failed. */
struct ticket_request {
	krb5_context context;
	krb5_keytab keytab;
	krb5_creds wanted, first, *granted;
	krb5_ccache both, alone;
	char *service;
};

static bool gss_failed(const char *step, OM_uint32 major, OM_uint32 minor, struct reason *why)
{
	bool is_own = GSS_ROUTINE_ERROR(major) == GSS_S_FAILURE && minor;
	gss_buffer_desc text = {0};
	OM_uint32 more = 0, ignored;

	gss_display_status(&ignored, is_own ? minor : major,
	                   is_own ? GSS_C_MECH_CODE : GSS_C_GSS_CODE, GSS_C_NO_OID, &more, &text);
	fail(why, "cannot %s: %.*s", step, (int)text.length, text.value ? (char *)text.value : "");
	gss_release_buffer(&ignored, &text);
	return false;
}

/* --- Tickets --- */

static const char *cure_for(krb5_error_code code)
{
	switch (code) {
	case KRB5KDC_ERR_C_PRINCIPAL_UNKNOWN:
	case KRB5_PARSE_MALFORMED:
		return "; check sasl.kerberos.principal";
	case KRB5_KT_NOTFOUND:
		return "; check sasl.kerberos.principal against sasl.kerberos.keytab";
	case KRB5_PREAUTH_FAILED:
	case KRB5KDC_ERR_PREAUTH_FAILED:
	case KRB5KRB_AP_ERR_BAD_INTEGRITY:
	case KRB5_KEYTAB_BADVNO:
	case KRB5_KT_END:
		return "; sasl.kerberos.keytab does not hold the principal's current key";
	case KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN:
		return "; check sasl.kerberos.service.name and the broker's host name";
	case KRB5_REALM_UNKNOWN:
	case KRB5_CONFIG_NODEFREALM:
		return "; check the realm in sasl.kerberos.principal and in krb5.conf";
	default:
		return "";
	}
}

static krb5_error_code new_cache(krb5_context context, krb5_creds *ticket, krb5_ccache *cache)
{
	krb5_error_code code = krb5_cc_new_unique(context, "MEMORY", NULL, cache);

	code = code ? code : krb5_cc_initialize(context, *cache, ticket->client);
	return code ? code : krb5_cc_store_cred(context, *cache, ticket);
}

static krb5_error_code ask_kdc(struct ticket_request *ask, const struct credential_request *request)
{
	const struct kerberos_config *config = &request->kerberos;
	krb5_context context = ask->context;
	krb5_creds *wanted = &ask->wanted;
	krb5_error_code code = krb5_parse_name(context, config->principal, &wanted->client);

	code = code ? code : krb5_kt_resolve(context, config->keytab, &ask->keytab);
	code = code ? code
	            : krb5_get_init_creds_keytab(context, &ask->first, wanted->client, ask->keytab,
	                                         0, NULL, NULL);
	code = code ? code : new_cache(context, &ask->first, &ask->both);
	code = code ? code
	            : krb5_sname_to_principal(context, request->host, config->service,
	                                      KRB5_NT_SRV_HST, &wanted->server);
	code = code ? code : krb5_get_credentials(context, 0, ask->both, wanted, &ask->granted);
	code = code ? code : krb5_unparse_name(context, ask->granted->server, &ask->service);
	return code ? code : new_cache(context, ask->granted, &ask->alone);
}

static bool export_ticket(struct ticket_request *ask, struct credential *ticket, struct reason *why)
{
	gss_cred_id_t held = GSS_C_NO_CREDENTIAL;
	gss_buffer_desc exported = {0};
	OM_uint32 minor, ignored,
	    major = gss_krb5_import_cred(&minor, ask->alone, NULL, NULL, &held);
	krb5_timestamp now = 0;

	major = major ? major : gss_export_cred(&minor, held, &exported);
	gss_release_cred(&ignored, &held);
	if (major)
		return gss_failed("keep the ticket", major, minor, why);
	krb5_timeofday(ask->context, &now);
	*ticket = (struct credential){
	    .secret =
	        must(memcpy(xcalloc(1, exported.length + 1), exported.value, exported.length)),
	    .len = exported.length,
	    .service = xstrdup(ask->service),
	    .expires = clock_now() +
	               (int32_t)((uint32_t)ask->granted->times.endtime - (uint32_t)now) * SECOND};
	explicit_bzero(exported.value, exported.length);
	gss_release_buffer(&ignored, &exported);
	return true;
}

static void ticket_request_free(struct ticket_request *ask)
{
	if (ask->keytab)
		krb5_kt_close(ask->context, ask->keytab);
	if (ask->both)
		krb5_cc_destroy(ask->context, ask->both);
	if (ask->alone)
		krb5_cc_destroy(ask->context, ask->alone);
	krb5_free_unparsed_name(ask->context, ask->service);
	krb5_free_creds(ask->context, ask->granted);
	krb5_free_cred_contents(ask->context, &ask->first);
	krb5_free_cred_contents(ask->context, &ask->wanted);
	krb5_free_context(ask->context);
}

bool kerberos_get_ticket(const struct credential_request *request, struct credential *ticket,
                         struct reason *why)
{
	struct ticket_request ask = {0};

	if (access(request->kerberos.keytab, R_OK) != 0)
		return fail(why, "sasl.kerberos.keytab: cannot read %s: %s",
		            request->kerberos.keytab, strerror(errno));

	krb5_error_code code = krb5_init_context(&ask.context);
	code = code ? code : ask_kdc(&ask, request);
	if (code) {
		const char *text = krb5_get_error_message(ask.context, code);

		fail(why, "Kerberos gives no ticket: %s%s", text, cure_for(code));
		krb5_free_error_message(ask.context, text);
	}

	bool ok = !code && export_ticket(&ask, ticket, why);
	if (ask.context)
		ticket_request_free(&ask);
	return ok;
}

/* --- Logins --- */

struct kerberos_login *kerberos_login_new(const struct credential *ticket, struct reason *why)
{
	struct kerberos_login *login = xcalloc(1, sizeof(*login));
	gss_buffer_desc exported = {ticket->len, ticket->secret};
	gss_buffer_desc service = {strlen(ticket->service), ticket->service};
	OM_uint32 minor, major = gss_import_cred(&minor, &exported, &login->ticket);

	major =
	    major ? major
	          : gss_import_name(&minor, &service, GSS_KRB5_NT_PRINCIPAL_NAME, &login->service);
	if (!major)
		return login;
	gss_failed("use the ticket", major, minor, why);
	kerberos_login_free(login);
	return NULL;
}

static void move_token(gss_buffer_t token, struct sink *out)
{
	OM_uint32 ignored;

	sink_put(out, token->value, token->length);
	gss_release_buffer(&ignored, token);
}

static bool establish(struct kerberos_login *login, gss_buffer_t challenge, struct sink *answer,
                      struct reason *why)
{
	gss_buffer_desc token = {0};
	OM_uint32 minor, major = gss_init_sec_context(
	                     &minor, login->ticket, &login->context, login->service, gss_mech_krb5,
	                     GSS_C_MUTUAL_FLAG | GSS_C_SEQUENCE_FLAG | GSS_C_INTEG_FLAG, 0,
	                     GSS_C_NO_CHANNEL_BINDINGS, challenge, NULL, &token, NULL, NULL);

	move_token(&token, answer);
	login->is_established = major == GSS_S_COMPLETE;
	return !GSS_ERROR(major) || gss_failed("log in with the ticket", major, minor, why);
}

/* Kafka has no security layer but TLS. */
static bool decline_layers(struct kerberos_login *login, gss_buffer_t challenge,
                           struct sink *answer, struct reason *why)
{
	uint8_t choice[LAYER_OFFER_SIZE] = {NO_SECURITY_LAYER};
	gss_buffer_desc offer = {0}, token = {0};
	OM_uint32 minor, ignored,
	    major = gss_unwrap(&minor, login->context, challenge, &offer, NULL, NULL);
	bool may_decline = !major && offer.length == LAYER_OFFER_SIZE &&
	                   (*(uint8_t *)offer.value & NO_SECURITY_LAYER);

	gss_release_buffer(&ignored, &offer);
	major = major ? major
	              : gss_wrap(&minor, login->context, false, GSS_C_QOP_DEFAULT,
	                         &(gss_buffer_desc){sizeof(choice), choice}, NULL, &token);
	move_token(&token, answer);
	if (major)
		return gss_failed("end the Kerberos login", major, minor, why);
	return may_decline ||
	       fail(why, "it demands a SASL security layer, which Kafka does not have");
}

bool kerberos_login_step(struct kerberos_login *login, struct span challenge, struct sink *answer,
                         bool *is_last, struct reason *why)
{
	gss_buffer_desc token = {challenge.len, (void *)challenge.data};

	*is_last = login->is_established;
	return (*is_last ? decline_layers : establish)(login, &token, answer, why);
}

void kerberos_login_free(struct kerberos_login *login)
{
	OM_uint32 ignored;

	if (!login)
		return;
	gss_delete_sec_context(&ignored, &login->context, GSS_C_NO_BUFFER);
	gss_release_name(&ignored, &login->service);
	gss_release_cred(&ignored, &login->ticket);
	free(login);
}
#else
/* The settings refuse GSSAPI in such a build, so none of these is reached. */
bool kerberos_get_ticket(const struct credential_request *request, struct credential *ticket,
                         struct reason *why)
{
	abort();
}

struct kerberos_login *kerberos_login_new(const struct credential *ticket, struct reason *why)
{
	abort();
}

bool kerberos_login_step(struct kerberos_login *login, struct span challenge, struct sink *answer,
                         bool *is_last, struct reason *why)
{
	abort();
}

void kerberos_login_free(struct kerberos_login *login)
{
}
#endif
