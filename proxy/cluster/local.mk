proxy_libproxy_a_SOURCES += \
	proxy/cluster/coordinator.c proxy/cluster/coordinator.h \
	proxy/cluster/directory.c proxy/cluster/directory.h \
	proxy/cluster/link.c proxy/cluster/link.h \
	proxy/cluster/login.c proxy/cluster/login.h \
	proxy/cluster/topology.c proxy/cluster/topology.h \
	proxy/cluster/upstream.h
