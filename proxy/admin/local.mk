proxy_libproxy_a_SOURCES += \
	proxy/admin/admin.c proxy/admin/admin.h \
	proxy/admin/census.c proxy/admin/census.h \
	proxy/admin/fleet.c proxy/admin/fleet.h \
	proxy/admin/metrics.c proxy/admin/metrics.h \
	proxy/admin/overview.c proxy/admin/overview.h \
	proxy/admin/roll_call.c proxy/admin/roll_call.h \
	proxy/admin/status.c proxy/admin/status.h \
	proxy/admin/tally.c proxy/admin/tally.h
