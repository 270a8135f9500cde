apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- nats.yaml

configMapGenerator:
- name: trueup-nats
  files: [server.conf, tls.conf, users.conf]

patches:
- path: client-tls.yaml
  target: {kind: Deployment, name: trueup-(worker|notifier|ui)}
