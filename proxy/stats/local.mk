proxy_libproxy_a_SOURCES += \
	proxy/stats/clients.c proxy/stats/clients.h \
	proxy/stats/counters.c proxy/stats/counters.h \
	proxy/stats/snapshot.c proxy/stats/snapshot.h
