# For `promtool test rules`. rules.yml is the `spec` of deploy/components/monitoring/alerts.yaml.
rule_files: [rules.yml]
tests:
- name: a rejected target is routed by its app and cluster, once however many workers tell of it
  interval: 1m
  input_series:
  - {series: 'trueup_troubled_targets{pod="a",reconciler="deploy",status="rejected",app="shop",cluster="prod"}', values: 2+0x40}
  - {series: 'trueup_troubled_targets{pod="b",reconciler="deploy",status="rejected",app="shop",cluster="prod"}', values: 2+0x40}
  alert_rule_test:
  - {alertname: TrueupTargetsRejected, eval_time: 4m, exp_alerts: []}
  - {alertname: TrueupTargetsFail, eval_time: 35m, exp_alerts: []}
  - alertname: TrueupTargetsRejected
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: warning, reconciler: deploy, app: shop, cluster: prod}
      exp_annotations: {summary: 2 targets of deploy are rejected. `trueup status --failing` says why.}
- name: failing targets and held deletions
  interval: 1m
  input_series:
  - {series: 'trueup_troubled_targets{reconciler="resources",status="failed",app="shop",cluster="prod"}', values: 1+0x70}
  - {series: 'trueup_troubled_targets{reconciler="namespaces",status="held",app="shop",cluster="prod"}', values: 1+0x70}
  alert_rule_test:
  - alertname: TrueupTargetsFail
    eval_time: 31m
    exp_alerts:
    - exp_labels: {severity: warning, reconciler: resources, app: shop, cluster: prod}
      exp_annotations: {summary: 1 targets of resources keep failing.}
  - alertname: TrueupDeletionsHeld
    eval_time: 61m
    exp_alerts:
    - exp_labels: {severity: warning, reconciler: namespaces, app: shop, cluster: prod}
      exp_annotations: {summary: Deletions of namespaces await `trueup approve` or a revert.}
- name: access that lingers is an alert after a quarter of an hour
  interval: 1m
  input_series:
  - {series: trueup_lingering_access, values: 2+0x20}
  alert_rule_test:
  - {alertname: TrueupAccessLingers, eval_time: 14m}
  - alertname: TrueupAccessLingers
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: "In 2 targets, somebody keeps access that should have been revoked."}
- name: one live notifier is enough, and none is an alert
  interval: 1m
  input_series:
  - {series: 'trueup_notifier_up{pod="a"}', values: 1+0x10 0+0x20}
  - {series: 'trueup_notifier_up{pod="b"}', values: 0+0x30}
  - {series: trueup_notifier_put_off_total, values: 0+2x40}
  alert_rule_test:
  - {alertname: TrueupNotifierDown, eval_time: 10m, exp_alerts: []}
  - alertname: TrueupNotifierDown
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: "No notifier is up and connected to the broker, so Slack hears nothing."}
  - alertname: TrueupNotifierStuck
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: Slack or the forge keeps putting the notifier's messages off.}
- name: one dropped message is an alert, which ends by itself
  interval: 1m
  input_series:
  - {series: trueup_notifier_dropped_total, values: 0+0x10 1+0x80}
  alert_rule_test:
  - {alertname: TrueupNotifierDrops, eval_time: 10m, exp_alerts: []}
  - alertname: TrueupNotifierDrops
    eval_time: 12m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "The notifier has given up messages, statuses or comments. Its log says why."}
  - {alertname: TrueupNotifierDrops, eval_time: 80m, exp_alerts: []}
