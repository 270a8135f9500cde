apiVersion: v1
kind: ServiceAccount
metadata:
  name: trueup
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trueup-worker
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: trueup-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trueup-worker}
    spec:
      # Its token is for logging in to Vault. It has no rights in this cluster.
      serviceAccountName: trueup
      # worker.drain_timeout, and the minute that Terraform gets to free its lock.
      terminationGracePeriodSeconds: 100
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: trueup-worker}
      containers:
      - name: worker
        image: trueup
        args: [serve, --repo, $(REPOSITORY), --listen, "0.0.0.0:8080"]
        envFrom:
        - configMapRef: {name: trueup-environment}
        - secretRef: {name: trueup-worker}
        env:
        # Without it, each pod would start a broker of its own.
        - name: NATS_URL
          valueFrom:
            secretKeyRef: {name: trueup-worker, key: NATS_URL}
        ports:
        - {name: http, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 3
        resources:
          requests: {cpu: 200m, memory: 256Mi}
          limits: {memory: 2Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: settings, mountPath: /etc/trueup, readOnly: true}
        - {name: cache, mountPath: /var/cache/trueup}
        - {name: scratch, mountPath: /tmp}
      volumes:
      - {name: settings, configMap: {name: trueup-settings}}
      - {name: cache, emptyDir: {}}
      - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: trueup
  labels: {app.kubernetes.io/name: trueup-worker}
spec:
  selector: {app.kubernetes.io/name: trueup-worker}
  ports:
  - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trueup-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: trueup-worker}
