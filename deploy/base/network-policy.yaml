# Egress stays open, since the data names the hosts. Narrow those with restrict.hosts.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trueup
spec:
  podSelector:
    matchExpressions:
    - {key: app.kubernetes.io/name, operator: In, values: [trueup-worker, trueup-notifier]}
  policyTypes: [Ingress]
  ingress:
  # Give this label to the namespaces of the ingress controller and of Prometheus.
  - from:
    - namespaceSelector:
        matchLabels: {trueup/client: "true"}
    # OpenShift's router, which may be on the host's network.
    - namespaceSelector:
        matchLabels: {policy-group.network.openshift.io/ingress: ""}
    ports:
    - port: http
