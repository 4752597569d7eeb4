proxy_libproxy_a_SOURCES += \
	proxy/auth/certificates.c proxy/auth/certificates.h \
	proxy/auth/config_ref.c proxy/auth/config_ref.h \
	proxy/auth/fleet_key.c proxy/auth/fleet_key.h \
	proxy/auth/hasher.c proxy/auth/hasher.h \
	proxy/auth/keyring.c proxy/auth/keyring.h \
	proxy/auth/scram.c proxy/auth/scram.h \
	proxy/auth/users.c proxy/auth/users.h
