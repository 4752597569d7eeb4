proxy_libproxy_a_SOURCES += \
	proxy/fetch/finder.c proxy/fetch/finder.h \
	proxy/fetch/reading.c proxy/fetch/reading.h \
	proxy/fetch/sieve.c proxy/fetch/sieve.h
