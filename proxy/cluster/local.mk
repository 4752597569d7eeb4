proxy_libproxy_a_SOURCES += \
	proxy/cluster/broker_conn.c proxy/cluster/broker_conn.h \
	proxy/cluster/brokers.c proxy/cluster/brokers.h \
	proxy/cluster/coordinator.c proxy/cluster/coordinator.h \
	proxy/cluster/coordinator_cache.c proxy/cluster/coordinator_cache.h \
	proxy/cluster/metadata_cache.c proxy/cluster/metadata_cache.h \
	proxy/cluster/partition_request.c proxy/cluster/partition_request.h \
	proxy/cluster/sasl_client.c proxy/cluster/sasl_client.h \
	proxy/cluster/topic_names.c proxy/cluster/topic_names.h \
	proxy/cluster/upstream.h \
	proxy/cluster/versions.c proxy/cluster/versions.h
