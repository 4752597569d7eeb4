proxy_libproxy_a_SOURCES += \
	proxy/cluster/broker_conn.c proxy/cluster/broker_conn.h \
	proxy/cluster/brokers.c proxy/cluster/brokers.h \
	proxy/cluster/coordinator.c proxy/cluster/coordinator.h \
	proxy/cluster/metadata_cache.c proxy/cluster/metadata_cache.h \
	proxy/cluster/sasl_client.c proxy/cluster/sasl_client.h \
	proxy/cluster/upstream.h \
	proxy/cluster/versions.c proxy/cluster/versions.h
