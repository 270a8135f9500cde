# OpenShift assigns each pod its user and group, and refuses one that names its own. List this after components/nats.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
- target: {kind: StatefulSet, name: trueup-nats}
  patch: |
    - {op: remove, path: /spec/template/spec/securityContext/runAsUser}
    - {op: remove, path: /spec/template/spec/securityContext/fsGroup}
