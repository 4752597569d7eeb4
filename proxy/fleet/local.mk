proxy_libproxy_a_SOURCES += \
	proxy/fleet/fleet.c proxy/fleet/fleet.h \
	proxy/fleet/fleet_topic.c proxy/fleet/fleet_topic.h \
	proxy/fleet/inquiry.c proxy/fleet/inquiry.h \
	proxy/fleet/membership.c proxy/fleet/membership.h \
	proxy/fleet/shard.c proxy/fleet/shard.h \
	proxy/fleet/shard_log.c proxy/fleet/shard_log.h \
	proxy/fleet/view.c proxy/fleet/view.h
