proxy_libproxy_a_SOURCES += \
	proxy/admin/admin.c proxy/admin/admin.h \
	proxy/admin/collect.c proxy/admin/collect.h \
	proxy/admin/degraded.c proxy/admin/degraded.h \
	proxy/admin/fleet_status.c proxy/admin/fleet_status.h \
	proxy/admin/health.h \
	proxy/admin/json.c proxy/admin/json.h \
	proxy/admin/metrics.c proxy/admin/metrics.h \
	proxy/admin/overview.c proxy/admin/overview.h \
	proxy/admin/status.c proxy/admin/status.h
