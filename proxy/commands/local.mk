proxy_libproxy_a_SOURCES += \
	proxy/commands/add_user.c proxy/commands/add_user.h \
	proxy/commands/probe.c proxy/commands/probe.h \
	proxy/commands/status.c proxy/commands/status.h \
	proxy/commands/tables.c proxy/commands/tables.h
