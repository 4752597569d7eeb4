proxy_libproxy_a_SOURCES += \
	proxy/state/clock_file.c proxy/state/clock_file.h \
	proxy/state/id_file.c proxy/state/id_file.h \
	proxy/state/instance.c proxy/state/instance.h \
	proxy/state/journal_file.c proxy/state/journal_file.h \
	proxy/state/mapped_file.c proxy/state/mapped_file.h \
	proxy/state/topic_id_file.c proxy/state/topic_id_file.h
