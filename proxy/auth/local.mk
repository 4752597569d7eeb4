proxy_libproxy_a_SOURCES += \
	proxy/auth/certificates.c proxy/auth/certificates.h \
	proxy/auth/config_ref.c proxy/auth/config_ref.h \
	proxy/auth/credential.h \
	proxy/auth/fleet_key.c proxy/auth/fleet_key.h \
	proxy/auth/hasher.c proxy/auth/hasher.h \
	proxy/auth/issuer.c proxy/auth/issuer.h \
	proxy/auth/kerberos.c proxy/auth/kerberos.h \
	proxy/auth/keyring.c proxy/auth/keyring.h \
	proxy/auth/keystore.c proxy/auth/keystore.h \
	proxy/auth/login_delay.c proxy/auth/login_delay.h \
	proxy/auth/oauth.c proxy/auth/oauth.h \
	proxy/auth/scram.c proxy/auth/scram.h \
	proxy/auth/token_source.c proxy/auth/token_source.h \
	proxy/auth/users.c proxy/auth/users.h
