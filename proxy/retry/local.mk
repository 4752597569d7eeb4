proxy_libproxy_a_SOURCES += \
	proxy/retry/index.c proxy/retry/index.h \
	proxy/retry/latest.c proxy/retry/latest.h \
	proxy/retry/ledger.c proxy/retry/ledger.h \
	proxy/retry/match.c proxy/retry/match.h \
	proxy/retry/run.h
