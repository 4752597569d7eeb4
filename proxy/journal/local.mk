proxy_libproxy_a_SOURCES += \
	proxy/journal/journal.c proxy/journal/journal.h \
	proxy/journal/layout.c proxy/journal/layout.h \
	proxy/journal/store.c proxy/journal/store.h \
	proxy/journal/survey.c \
	proxy/journal/topic_ids.c proxy/journal/topic_ids.h
