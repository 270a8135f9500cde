apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: trueup
spec:
  groups:
  - name: trueup
    rules:
    - alert: TrueupDown
      expr: absent(trueup_queue_depth)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: "No worker is up and has reached the broker, so nothing is reconciled."
    - alert: TrueupBehindGit
      expr: min(trueup_commit_lag_seconds) > 600
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: "The head has not been compared with git for ten minutes. `trueup status --failing` says why."
    - alert: TrueupTasksWait
      expr: max(trueup_oldest_task_age_seconds) > 120
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: "Changes wait for a worker. Add workers, or check that each reconciler is served."
    - alert: TrueupNotifierDown
      expr: absent(trueup_notifier_up == 1)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: "No notifier is up and connected to the broker, so Slack hears nothing."
    - alert: TrueupNotifierStuck
      expr: sum(increase(trueup_notifier_put_off_total[10m])) > 0
      for: 20m
      labels: {severity: warning}
      annotations:
        summary: "Slack or the forge keeps putting the notifier's messages off."
    - alert: TrueupNotifierDrops
      expr: sum(increase(trueup_notifier_dropped_total[1h])) > 0
      labels: {severity: warning}
      annotations:
        summary: "The notifier has given up messages, statuses or comments. Its log says why."
    - alert: TrueupTargetsRejected
      expr: max by (reconciler, app, cluster) (trueup_troubled_targets{status="rejected"}) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: "{{ $value }} targets of {{ $labels.reconciler }} are rejected. `trueup status --failing` says why."
    - alert: TrueupTargetsFail
      expr: max by (reconciler, app, cluster) (trueup_troubled_targets{status="failed"}) > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: "{{ $value }} targets of {{ $labels.reconciler }} keep failing."
    - alert: TrueupDeletionsHeld
      expr: max by (reconciler, app, cluster) (trueup_troubled_targets{status="held"}) > 0
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: "Deletions of {{ $labels.reconciler }} await `trueup approve` or a revert."
    - alert: TrueupAccessLingers
      expr: max(trueup_lingering_access) > 0
      for: 15m
      labels: {severity: critical}
      annotations:
        summary: "In {{ $value }} targets, somebody keeps access that should have been revoked."
    - alert: TrueupPausedForADay
      expr: max(trueup_pauses) > 0
      for: 24h
      labels: {severity: info}
      annotations:
        summary: "A pause may have been forgotten. `trueup status` lists them."
    - alert: TrueupDeadLetters
      expr: sum(increase(trueup_dead_letters_total[1h])) > 0
      for: 1m
      labels: {severity: info}
      annotations:
        summary: "Something publishes messages that cannot be decoded."
    - alert: TrueupBrokerRefusing
      expr: max(trueup_broker_refusing) > 0
      for: 2m
      labels: {severity: critical}
      annotations:
        summary: "The broker refuses to store, so nothing is reported. A worker's /readyz gives the reason."
    - alert: TrueupChecksOverdue
      expr: max(trueup_oldest_check_age_seconds) > 3600
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: "Some target has not been run for an hour, so its drift goes unseen."
    - alert: TrueupWorkersDisagree
      expr: max(trueup_worker_disagrees) > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: "Some workers are idle because their settings differ. Their log says in what."
    - alert: TrueupClockSkew
      expr: max(abs(trueup_clock_skew_seconds)) > 2
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: "A worker's clock differs from the broker's."
