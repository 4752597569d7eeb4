# Prometheus alert rules for oncegate. They assume that its scrape job is called "oncegate".
# docs/troubleshooting.md says what to do about each.
groups:
  - name: oncegate
    rules:
      - alert: OncegateDown
        expr: up{job="oncegate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: OncegateNotReady
        expr: oncegate_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready; /readyz says why"

      - alert: OncegateWritesAbandoned
        expr: increase(oncegate_write_failures_total{outcome="abandoned"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has given up records that no broker confirmed"

      - alert: OncegatePartitionStuck
        expr: oncegate_oldest_open_write_age_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A write is stuck on {{ $labels.instance }}; `oncegate status` names it"

      - alert: OncegateBrokerWithoutPort
        expr: oncegate_brokers{state="no_port"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Consumers cannot reach a broker through {{ $labels.instance }}"

      - alert: OncegateThreadBusy
        expr: oncegate_busy_workers > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A thread of {{ $labels.instance }} has stopped answering"

      # The first two reasons are settings, the third is usual under load, and the last has its own alert.
      - alert: OncegateGuaranteeDegraded
        expr: oncegate_degraded{reason!~"observe|journal_off|answered_forgotten|write_abandoned"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can let duplicates through: {{ $labels.reason }}"

      - alert: OncegateWritesRefused
        expr: rate(oncegate_write_failures_total{outcome="refused"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Records keep being refused on {{ $labels.instance }}; its log says why"

      - alert: OncegateJournalFilling
        expr: oncegate_journal_used_bytes / oncegate_journal_capacity_bytes > 0.75
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The journal of {{ $labels.instance }} is nearly full, which slows producers"

      # Tables fill their pool by design.
      - alert: OncegateMemoryShort
        expr: oncegate_memory_used_bytes{pool!="tables"} / oncegate_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of memory for {{ $labels.pool }}"

      - alert: OncegateConnectionLimit
        expr: increase(oncegate_connections_refused_total{reason="limit"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused clients for max.connections"

      - alert: OncegateTransactionsFailing
        expr: increase(oncegate_transactions_total{outcome="failed"}[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Transactions of group {{ $labels.group }} keep failing"

      - alert: OncegateCommitOverdue
        expr: oncegate_held_commit_age_seconds > 2 * oncegate_commit_delay_seconds + 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A held commit of group {{ $labels.group }} is not being released"

      - alert: OncegateCertificateExpiring
        expr: oncegate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate that listener {{ $labels.listener }} shows to {{ $labels.peer }} expires within 14 days"

      - alert: OncegateReloadRefused
        expr: oncegate_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} still runs on its old settings; `oncegate status` says why"

      - alert: OncegateFleetNotJoined
        expr: oncegate_fleet_joined == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of touch with its fleet; `oncegate status` says why"

      # Each loss of an instance is one step of the counter, however many shards it had.
      - alert: OncegateFleetUnstable
        expr: changes(oncegate_fleet_takeovers_total{kind="unplanned"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps taking shards over from members that have failed"

      - alert: OncegateFleetUnbalanced
        expr: oncegate_fleet_hot_shard == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One shard has nearly all the writes that come in through {{ $labels.instance }}"
