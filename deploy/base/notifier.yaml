apiVersion: apps/v1
kind: Deployment
metadata:
  name: trueup-notifier
spec:
  # One works, and the other stands by.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: trueup-notifier}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trueup-notifier}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: trueup-notifier}
      containers:
      - name: notifier
        image: trueup
        args: [notify, --listen, "0.0.0.0:8080"]
        envFrom:
        - configMapRef: {name: trueup-environment}
        - secretRef: {name: trueup-notifier}
        env:
        - name: NATS_URL
          valueFrom:
            secretKeyRef: {name: trueup-notifier, key: NATS_URL}
        ports:
        - {name: http, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: http}
        resources:
          requests: {cpu: 10m, memory: 32Mi}
          limits: {memory: 256Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: settings, mountPath: /etc/trueup, readOnly: true}
        # For the files that notify.routes and notify.commit_status name.
        - {name: secrets, mountPath: /run/secrets/trueup, readOnly: true}
      volumes:
      - {name: settings, configMap: {name: trueup-settings}}
      - {name: secrets, secret: {secretName: trueup-notifier}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trueup-notifier
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: trueup-notifier}
---
# For its metrics.
apiVersion: v1
kind: Service
metadata:
  name: trueup-notifier
  labels: {app.kubernetes.io/name: trueup-notifier}
spec:
  selector: {app.kubernetes.io/name: trueup-notifier}
  ports:
  - {name: http, port: 8080, targetPort: http}
