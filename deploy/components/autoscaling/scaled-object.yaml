apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: trueup-worker
spec:
  scaleTargetRef:
    name: trueup-worker
  minReplicaCount: 2
  # Tasks that wait for a retry count too, so an outage scales up to this.
  maxReplicaCount: 8
  triggers:
  # Not KEDA's nats-jetstream scaler: it goes by num_pending, which server 2.9 inflates whenever a task is replaced.
  - type: prometheus
    metadata:
      serverAddress: http://prometheus-operated.monitoring:9090
      # The average keeps the burst of each resync from starting workers.
      query: max(avg_over_time(trueup_queue_depth[5m]))
      threshold: "200"
