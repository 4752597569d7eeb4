proxy_libproxy_a_SOURCES += \
	proxy/admin/admin.c proxy/admin/admin.h \
	proxy/admin/advice.c proxy/admin/advice.h \
	proxy/admin/advice_json.c proxy/admin/advice_json.h \
	proxy/admin/client_status.c proxy/admin/client_status.h \
	proxy/admin/collect.c proxy/admin/collect.h \
	proxy/admin/commit_style.c proxy/admin/commit_style.h \
	proxy/admin/consumer_advice.c \
	proxy/admin/contracts.c proxy/admin/contracts.h \
	proxy/admin/degraded.c proxy/admin/degraded.h \
	proxy/admin/fleet_status.c proxy/admin/fleet_status.h \
	proxy/admin/group_plan.c proxy/admin/group_plan.h \
	proxy/admin/health.h \
	proxy/admin/inventory.c proxy/admin/inventory.h \
	proxy/admin/json.c proxy/admin/json.h \
	proxy/admin/metrics.c proxy/admin/metrics.h \
	proxy/admin/overview.c proxy/admin/overview.h \
	proxy/admin/page.c proxy/admin/page.h \
	proxy/admin/producer_advice.c \
	proxy/admin/suggestion.c proxy/admin/suggestion.h \
	proxy/admin/status.c proxy/admin/status.h \
	proxy/admin/topic_plan.c proxy/admin/topic_plan.h
