proxy_libproxy_a_SOURCES += \
	proxy/server/cluster_monitor.c proxy/server/cluster_monitor.h \
	proxy/server/process.c proxy/server/process.h \
	proxy/server/reload.c proxy/server/reload.h \
	proxy/server/server.c proxy/server/server.h \
	proxy/server/state_dir.c proxy/server/state_dir.h
