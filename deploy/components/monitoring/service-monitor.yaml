apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: trueup
spec:
  selector:
    matchExpressions:
    - {key: app.kubernetes.io/name, operator: In, values: [trueup-worker, trueup-notifier]}
  endpoints:
  - {port: http, interval: 30s}
