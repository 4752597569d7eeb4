proxy_libproxy_a_SOURCES += \
	proxy/stats/activity.c proxy/stats/activity.h \
	proxy/stats/clients.c proxy/stats/clients.h \
	proxy/stats/counters.c proxy/stats/counters.h \
	proxy/stats/group_commits.c proxy/stats/group_commits.h \
	proxy/stats/id_candidates.c proxy/stats/id_candidates.h \
	proxy/stats/library.c proxy/stats/library.h \
	proxy/stats/outputs.c proxy/stats/outputs.h \
	proxy/stats/pairing.c proxy/stats/pairing.h \
	proxy/stats/samples.c proxy/stats/samples.h \
	proxy/stats/snapshot.c proxy/stats/snapshot.h \
	proxy/stats/topic_writes.c proxy/stats/topic_writes.h \
	proxy/stats/trace_check.c proxy/stats/trace_check.h
