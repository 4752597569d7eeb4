proxy_libcore_a_SOURCES += \
	proxy/core/audit/findings.c proxy/core/audit/findings.h \
	proxy/core/audit/judge.c proxy/core/audit/judge.h \
	proxy/core/audit/log_scan.c proxy/core/audit/log_scan.h \
	proxy/core/audit/remedy.c proxy/core/audit/remedy.h \
	proxy/core/audit/runs.c proxy/core/audit/runs.h \
	proxy/core/audit/sightings.c proxy/core/audit/sightings.h \
	proxy/core/audit/timeline.c proxy/core/audit/timeline.h
