proxy_libproxy_a_SOURCES += \
	proxy/commands/add_user.c proxy/commands/add_user.h \
	proxy/commands/admin_query.c proxy/commands/admin_query.h \
	proxy/commands/advice_text.c proxy/commands/advice_text.h \
	proxy/commands/check_connect.c proxy/commands/check_connect.h \
	proxy/commands/check_fleet.c proxy/commands/check_fleet.h \
	proxy/commands/check_ids.c proxy/commands/check_ids.h \
	proxy/commands/status_tables.c proxy/commands/status_tables.h \
	proxy/commands/trial.c proxy/commands/trial.h
