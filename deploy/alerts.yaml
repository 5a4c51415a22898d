# Prometheus alert rules. List this file under rule_files, and scrape each
# instance's admin port in a job named levee.
groups:
  - name: levee
    rules:
      - alert: LeveeDown
        expr: up{job="levee"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer on its admin port."

      - alert: LeveeRedisDown
        expr: levee_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis."
          description: Guarded strings are read from MySQL, and other commands fail or wait. The status page says why.

      - alert: LeveeDatabaseDown
        expr: levee_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use MySQL {{ $labels.database }}."
          description: Misses and strong reads fail. The status page says why.

      - alert: LeveeShortOfConnections
        expr: levee_database_short_of_connections == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} opens no further connection to MySQL {{ $labels.database }}."
          description: The server is crowded or refuses the login. Misses share the open connections, and fail once those are gone.

      - alert: LeveeRuleBroken
        expr: levee_rule_broken == 1
        labels: {severity: critical}
        annotations:
          summary: "Rule {{ $labels.rule }} no longer fits its database, as {{ $labels.instance }} sees it."
          description: Its misses fail, or its strong reads all go to MySQL. The status page has the cause. It recovers by itself once that is mended.

      - alert: LeveeReloadFailed
        expr: increase(levee_reload_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its new configuration, and goes on with the old."
          description: Its log has the mistake, which may also stop its next start.

      - alert: LeveeReadsFailing
        expr: >-
          sum by (job, rule) (rate(levee_reads_total{outcome="error"}[5m]))
          / sum by (job, rule) (rate(levee_reads_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reads of rule {{ $labels.rule }} fail."
          description: Levee's log names the cause. Check MySQL, and the budgets mysql.max_conns and mysql.max_qps.

      - alert: LeveeBreakerOpen
        expr: avg_over_time(levee_breaker_open[2m]) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Misses of rule {{ $labels.rule }} fail at once on {{ $labels.instance }}, because MySQL keeps failing."

      - alert: LeveeMissesSlow
        expr: histogram_quantile(0.99, sum by (job, rule, le) (rate(levee_miss_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One miss in a hundred of rule {{ $labels.rule }} takes {{ $value | humanizeDuration }} or more."
          description: Misses fail at mysql.timeout. Run levee check to see whether the load uses an index.

      # A log that was never set up has no lag. One that was followed has, also after a restart of Levee.
      - alert: LeveeBinlogLost
        expr: levee_binlog_following == 0 and levee_binlog_lag_seconds > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot follow the binlog."
          description: Rows that change without a write to their key stay cached. Levee's log has the cause.

      - alert: LeveeBinlogBehind
        expr: levee_binlog_lag_seconds > 30 and levee_binlog_following == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind the binlog."
          description: Rows that change without a write to their key stay cached meanwhile.

      - alert: LeveeBinlogIncomplete
        expr: levee_binlog_complete == 0 and on (job, instance) levee_binlog_following == 1 and on (job, instance, rule) sum by (job, instance, rule) (rate(levee_reads_total{outcome="loaded"}[1h])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The binlog does not show every change to rule {{ $labels.rule }}."
          description: An old value can last until the next regular sweep, and strong reads all go to MySQL. Levee's log has the cause and the fix.

      - alert: LeveeCacheOutOfDate
        expr: >-
          sum by (job, rule) (increase(levee_audits_total{result="differs"}[30m]))
          / sum by (job, rule) (increase(levee_audits_total[30m])) > 0.05
          and sum by (job, rule) (increase(levee_audits_total{result="differs"}[30m])) >= 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the audited hits of rule {{ $labels.rule }} differ from MySQL."
          description: Something changes rows without deleting their keys. Follow the binlog, or shorten the rule's ttl.

      - alert: LeveeKeysAreNoCache
        expr: sum by (job, rule) (increase(levee_changed_in_place_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Clients change keys of rule {{ $labels.rule }} in place."
          description: Only Redis has those changes, and a load would undo them. Take the keys out of the rule.

      - alert: LeveePanics
        expr: sum by (job) (increase(levee_panics_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Levee has run into a bug, and dropped a piece of work.
          description: Its log has the stack trace. Please report it.

      - alert: LeveeBacklogOld
        expr: max by (job, rule) (levee_backlog_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A write of rule {{ $labels.rule }} has waited {{ $value | humanizeDuration }} for MySQL."
          description: Until the backlog drains, these writes exist only in Redis.

      - alert: LeveeDeadLetters
        expr: max by (job, rule) (levee_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "MySQL rejected {{ $value }} queued writes of rule {{ $labels.rule }}."
          description: Clients were told that they succeeded. Retry or discard them.
