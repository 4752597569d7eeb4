proxy_libcore_a_SOURCES += \
	proxy/core/retry/fingerprint.h \
	proxy/core/retry/fingerprint_index.c proxy/core/retry/fingerprint_index.h \
	proxy/core/retry/history.c proxy/core/retry/history.h \
	proxy/core/retry/history_conn.c proxy/core/retry/history_conn.h \
	proxy/core/retry/key_check.c proxy/core/retry/key_check.h \
	proxy/core/retry/key_history.c proxy/core/retry/key_history.h \
	proxy/core/retry/lost_answer.c proxy/core/retry/lost_answer.h \
	proxy/core/retry/match.c proxy/core/retry/match.h \
	proxy/core/retry/same_content.h \
	proxy/core/retry/unacked.c proxy/core/retry/unacked.h
