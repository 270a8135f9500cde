apiVersion: apps/v1
kind: Deployment
metadata:
  name: trueup-ui
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: trueup-ui}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trueup-ui}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      # It listens on loopback, so only the proxy beside it can reach it.
      - name: ui
        image: trueup
        args: [ui]
        envFrom:
        - configMapRef: {name: trueup-environment}
        env:
        # With the broker's account `reader`.
        - name: NATS_URL
          valueFrom:
            secretKeyRef: {name: trueup-ui, key: NATS_URL}
        resources:
          requests: {cpu: 50m, memory: 128Mi}
          limits: {memory: 1Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: settings, mountPath: /etc/trueup, readOnly: true}
      - name: proxy
        image: oauth2-proxy
        args: [--http-address=0.0.0.0:4180, --upstream=http://127.0.0.1:8081, --provider=oidc, --reverse-proxy]
        # OAUTH2_PROXY_OIDC_ISSUER_URL, _CLIENT_ID, _CLIENT_SECRET, _COOKIE_SECRET and _EMAIL_DOMAINS.
        envFrom:
        - secretRef: {name: trueup-ui-proxy}
        ports:
        - {name: http, containerPort: 4180}
        readinessProbe:
          httpGet: {path: /ping, port: http}
        resources:
          requests: {cpu: 10m, memory: 32Mi}
          limits: {memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      volumes:
      - {name: settings, configMap: {name: trueup-settings}}
---
apiVersion: v1
kind: Service
metadata:
  name: trueup-ui
spec:
  selector: {app.kubernetes.io/name: trueup-ui}
  ports:
  - {name: http, port: 4180, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: trueup-ui
spec:
  tls:
  - {hosts: [trueup.example.com], secretName: trueup-ingress-tls}
  rules:
  - host: trueup.example.com
    http:
      paths:
      - path: /
        pathType: Prefix
        backend: {service: {name: trueup-ui, port: {name: http}}}
