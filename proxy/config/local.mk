proxy_libcore_a_SOURCES += \
	proxy/config/access.c proxy/config/access.h \
	proxy/config/arguments.c proxy/config/arguments.h \
	proxy/config/changes.c proxy/config/changes.h \
	proxy/config/config.c proxy/config/config.h \
	proxy/config/file.c proxy/config/file.h \
	proxy/config/fleet.c proxy/config/fleet.h \
	proxy/config/glob.c proxy/config/glob.h \
	proxy/config/groups.c proxy/config/groups.h \
	proxy/config/help.c proxy/config/help.h \
	proxy/config/options.c proxy/config/options.h \
	proxy/config/ports.c proxy/config/ports.h \
	proxy/config/security.c proxy/config/security.h \
	proxy/config/sni.c proxy/config/sni.h \
	proxy/config/subject.c proxy/config/subject.h \
	proxy/config/values.c proxy/config/values.h
