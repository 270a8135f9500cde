apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: trueup
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: trueup-worker}
  endpoints:
  - {port: http, interval: 30s}
