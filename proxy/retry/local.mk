proxy_libproxy_a_SOURCES += \
	proxy/retry/contact.c proxy/retry/contact.h \
	proxy/retry/index.c proxy/retry/index.h \
	proxy/retry/key_check.c proxy/retry/key_check.h \
	proxy/retry/latest.c proxy/retry/latest.h \
	proxy/retry/ledger.c proxy/retry/ledger.h \
	proxy/retry/lost_answer.c proxy/retry/lost_answer.h \
	proxy/retry/match.c proxy/retry/match.h \
	proxy/retry/run.h \
	proxy/retry/twins.h
