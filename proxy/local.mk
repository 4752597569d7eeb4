# The state machines and what they build on. They need no libevent, OpenSSL or librdkafka.
proxy_libcore_a_SOURCES =
include proxy/base/local.mk
include proxy/config/local.mk
include proxy/core/record/local.mk
include proxy/core/journal/local.mk
include proxy/core/ids/local.mk
include proxy/core/fetch/local.mk
include proxy/core/retry/local.mk
include proxy/core/group/local.mk
include proxy/core/produce/local.mk
include proxy/core/fleet/local.mk
include proxy/core/audit/local.mk

proxy_libproxy_a_SOURCES =
include proxy/stats/local.mk
include proxy/state/local.mk
include proxy/net/local.mk
include proxy/auth/local.mk
include proxy/cluster/local.mk
include proxy/routing/local.mk
include proxy/fleet/local.mk
include proxy/runtime/local.mk
include proxy/session/local.mk
include proxy/admin/local.mk
include proxy/server/local.mk
include proxy/commands/local.mk
