# The state machines and what they build on. They need no libevent, OpenSSL or librdkafka.
proxy_libcore_a_SOURCES = \
	proxy/base/address.c proxy/base/address.h \
	proxy/base/clock.c proxy/base/clock.h \
	proxy/base/file.c proxy/base/file.h \
	proxy/base/log.c proxy/base/log.h \
	proxy/base/memory.c proxy/base/memory.h \
	proxy/base/table.h \
	proxy/base/util.c proxy/base/util.h \
	proxy/config/arguments.c proxy/config/arguments.h \
	proxy/config/changes.c proxy/config/changes.h \
	proxy/config/config.c proxy/config/config.h \
	proxy/config/file.c proxy/config/file.h \
	proxy/config/groups.c proxy/config/groups.h \
	proxy/config/help.c proxy/config/help.h \
	proxy/config/options.c proxy/config/options.h \
	proxy/config/security.c proxy/config/security.h \
	proxy/config/values.c proxy/config/values.h \
	proxy/core/fetch/fetch_op.c proxy/core/fetch/fetch_op.h \
	proxy/core/fetch/partition_index.c proxy/core/fetch/partition_index.h \
	proxy/core/fetch/record_filter.c proxy/core/fetch/record_filter.h \
	proxy/core/group/abort_check.c proxy/core/group/abort_check.h \
	proxy/core/group/assignment.c proxy/core/group/assignment.h \
	proxy/core/group/cadence.c proxy/core/group/cadence.h \
	proxy/core/group/fallback.c proxy/core/group/fallback.h \
	proxy/core/group/gate.c proxy/core/group/gate.h \
	proxy/core/group/gate_internal.h \
	proxy/core/group/held_commits.c proxy/core/group/held_commits.h \
	proxy/core/group/held_mode.c \
	proxy/core/group/held_partition.c proxy/core/group/held_partition.h \
	proxy/core/group/members.c proxy/core/group/members.h \
	proxy/core/group/membership.c \
	proxy/core/group/offset_gaps.c proxy/core/group/offset_gaps.h \
	proxy/core/group/offset_requests.c \
	proxy/core/group/output_ratio.c proxy/core/group/output_ratio.h \
	proxy/core/group/outputs.c \
	proxy/core/group/trace.c proxy/core/group/trace.h \
	proxy/core/group/transaction.c \
	proxy/core/group/txn_commit.c \
	proxy/core/group/txn_mode.c \
	proxy/core/ids/id_extract.c proxy/core/ids/id_extract.h \
	proxy/core/ids/id_index.c proxy/core/ids/id_index.h \
	proxy/core/ids/id_table.c proxy/core/ids/id_table.h \
	proxy/core/ids/key_markers.c proxy/core/ids/key_markers.h \
	proxy/core/ids/recent_cache.c proxy/core/ids/recent_cache.h \
	proxy/core/journal/journal.c proxy/core/journal/journal.h \
	proxy/core/journal/layout.c proxy/core/journal/layout.h \
	proxy/core/journal/scan.c \
	proxy/core/produce/producer_id_collision.c proxy/core/produce/producer_id_collision.h \
	proxy/core/produce/journal_codec.c proxy/core/produce/journal_codec.h \
	proxy/core/produce/message_id.c proxy/core/produce/message_id.h \
	proxy/core/produce/partition_queue.c proxy/core/produce/partition_queue.h \
	proxy/core/produce/partition_write.c proxy/core/produce/partition_write.h \
	proxy/core/produce/produce_op.c \
	proxy/core/produce/producer.c proxy/core/produce/producer.h \
	proxy/core/produce/producer_ids.c proxy/core/produce/producer_ids.h \
	proxy/core/produce/journal_recovery.c proxy/core/produce/journal_recovery.h \
	proxy/core/produce/sender.c proxy/core/produce/sender.h \
	proxy/core/produce/split.c proxy/core/produce/split.h \
	proxy/core/produce/validate.c proxy/core/produce/validate.h \
	proxy/core/record/client_key.c proxy/core/record/client_key.h \
	proxy/core/record/record_set.c proxy/core/record/record_set.h \
	proxy/core/retry/fingerprint.h \
	proxy/core/retry/fingerprint_index.c proxy/core/retry/fingerprint_index.h \
	proxy/core/retry/history.c proxy/core/retry/history.h \
	proxy/core/retry/history_conn.c proxy/core/retry/history_conn.h \
	proxy/core/retry/key_check.c proxy/core/retry/key_check.h \
	proxy/core/retry/key_history.c proxy/core/retry/key_history.h \
	proxy/core/retry/lost_answer.c proxy/core/retry/lost_answer.h \
	proxy/core/retry/match.c proxy/core/retry/match.h \
	proxy/core/retry/same_content.h \
	proxy/core/retry/unacked.c proxy/core/retry/unacked.h

proxy_libproxy_a_SOURCES = \
	proxy/stats/clients.c proxy/stats/clients.h \
	proxy/stats/counters.c proxy/stats/counters.h \
	proxy/stats/snapshot.c proxy/stats/snapshot.h \
	proxy/state/clock_file.c proxy/state/clock_file.h \
	proxy/state/id_file.c proxy/state/id_file.h \
	proxy/state/instance.c proxy/state/instance.h \
	proxy/state/journal_file.c proxy/state/journal_file.h \
	proxy/state/mapped_file.c proxy/state/mapped_file.h \
	proxy/state/topic_id_file.c proxy/state/topic_id_file.h \
	proxy/net/dial.c proxy/net/dial.h \
	proxy/net/handshake.c proxy/net/handshake.h \
	proxy/net/loop.c proxy/net/loop.h \
	proxy/net/output.c proxy/net/output.h \
	proxy/net/sockets.c proxy/net/sockets.h \
	proxy/net/splice.c proxy/net/splice.h \
	proxy/net/stream.c proxy/net/stream.h \
	proxy/net/tls.c proxy/net/tls.h \
	proxy/net/transport.c proxy/net/transport.h \
	proxy/auth/certificates.c proxy/auth/certificates.h \
	proxy/auth/config_ref.c proxy/auth/config_ref.h \
	proxy/auth/hasher.c proxy/auth/hasher.h \
	proxy/auth/keyring.c proxy/auth/keyring.h \
	proxy/auth/scram.c proxy/auth/scram.h \
	proxy/auth/users.c proxy/auth/users.h \
	proxy/cluster/broker_conn.c proxy/cluster/broker_conn.h \
	proxy/cluster/brokers.c proxy/cluster/brokers.h \
	proxy/cluster/coordinator.c proxy/cluster/coordinator.h \
	proxy/cluster/metadata_cache.c proxy/cluster/metadata_cache.h \
	proxy/cluster/sasl_client.c proxy/cluster/sasl_client.h \
	proxy/cluster/upstream.h \
	proxy/runtime/gate_io.c proxy/runtime/gate_io.h \
	proxy/runtime/gate_table.c proxy/runtime/gate_table.h \
	proxy/runtime/produce_encode.c proxy/runtime/produce_encode.h \
	proxy/runtime/producer_conn.c proxy/runtime/producer_conn.h \
	proxy/runtime/producer_id_request.c proxy/runtime/producer_id_request.h \
	proxy/runtime/producer_io.c proxy/runtime/producer_io.h \
	proxy/runtime/producer_log_lines.c proxy/runtime/producer_log_lines.h \
	proxy/runtime/producer_stats.c proxy/runtime/producer_stats.h \
	proxy/runtime/producer_table.c proxy/runtime/producer_table.h \
	proxy/runtime/txn_rdkafka.c proxy/runtime/txn_rdkafka.h \
	proxy/runtime/txn_thread.c proxy/runtime/txn_thread.h \
	proxy/session/accept.c proxy/session/accept.h \
	proxy/session/client_stats.c proxy/session/client_stats.h \
	proxy/session/correlation.c proxy/session/correlation.h \
	proxy/session/dispatch.c proxy/session/dispatch.h \
	proxy/session/forward.c proxy/session/forward.h \
	proxy/session/handlers/api_versions.c proxy/session/handlers/api_versions.h \
	proxy/session/handlers/fetch.c proxy/session/handlers/fetch.h \
	proxy/session/handlers/group.c proxy/session/handlers/group.h \
	proxy/session/handlers/list_offsets.c proxy/session/handlers/list_offsets.h \
	proxy/session/handlers/metadata.c proxy/session/handlers/metadata.h \
	proxy/session/handlers/offsets.c proxy/session/handlers/offsets.h \
	proxy/session/handlers/old_requests.c proxy/session/handlers/old_requests.h \
	proxy/session/handlers/produce.c proxy/session/handlers/produce.h \
	proxy/session/key_reader.c proxy/session/key_reader.h \
	proxy/session/listeners.c proxy/session/listeners.h \
	proxy/session/liveness.c proxy/session/liveness.h \
	proxy/session/proxy.c proxy/session/proxy.h \
	proxy/session/request.c proxy/session/request.h \
	proxy/session/sasl_server.c proxy/session/sasl_server.h \
	proxy/session/session.c proxy/session/session.h \
	proxy/session/tenant.c proxy/session/tenant.h \
	proxy/session/worker.c proxy/session/worker.h \
	proxy/admin/admin.c proxy/admin/admin.h \
	proxy/admin/collect.c proxy/admin/collect.h \
	proxy/admin/degraded.c proxy/admin/degraded.h \
	proxy/admin/health.h \
	proxy/admin/metrics.c proxy/admin/metrics.h \
	proxy/admin/overview.c proxy/admin/overview.h \
	proxy/admin/status.c proxy/admin/status.h \
	proxy/server/cluster_monitor.c proxy/server/cluster_monitor.h \
	proxy/server/process.c proxy/server/process.h \
	proxy/server/reload.c proxy/server/reload.h \
	proxy/server/server.c proxy/server/server.h \
	proxy/server/state_dir.c proxy/server/state_dir.h \
	proxy/commands/add_user.c proxy/commands/add_user.h \
	proxy/commands/check_connect.c proxy/commands/check_connect.h \
	proxy/commands/status.c proxy/commands/status.h \
	proxy/commands/status_tables.c proxy/commands/status_tables.h
