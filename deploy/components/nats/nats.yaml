apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trueup-nats
spec:
  replicas: 3
  serviceName: trueup-nats
  # No server is ready before a second one has come.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: trueup-nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trueup-nats}
    spec:
      automountServiceAccountToken: false
      securityContext:
        # components/openshift removes these two.
        runAsUser: 10001
        fsGroup: 10001
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: trueup-nats}
      containers:
      - name: nats
        image: nats:2.11-alpine
        args: [--config, /etc/nats/server.conf]
        workingDir: /run/nats
        envFrom:
        - secretRef: {name: trueup-nats}
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        ports:
        - {name: client, containerPort: 4222}
        - {name: cluster, containerPort: 6222}
        - {name: monitor, containerPort: 8222}
        livenessProbe:
          httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
          initialDelaySeconds: 10
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: "/healthz?js-server-only=true", port: monitor}
        resources:
          requests: {cpu: 200m, memory: 512Mi}
          limits: {memory: 2Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: settings, mountPath: /etc/nats, readOnly: true}
        - {name: tls, mountPath: /run/nats/tls, readOnly: true}
        - {name: data, mountPath: /data}
      volumes:
      - {name: settings, configMap: {name: trueup-nats}}
      - {name: tls, secret: {secretName: trueup-nats-tls}}
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: trueup-nats
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: trueup-nats}
  ports:
  - {name: client, port: 4222}
  - {name: cluster, port: 6222}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trueup-nats
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: trueup-nats}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trueup-nats
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: trueup-nats}
  policyTypes: [Ingress]
  ingress:
  - from:
    - podSelector: {}
    - namespaceSelector:
        matchLabels: {trueup/client: "true"}
    ports:
    - port: client
  - from:
    - podSelector:
        matchLabels: {app.kubernetes.io/name: trueup-nats}
    ports:
    - port: cluster
