# Trusts the key ca-bundle.crt of the ConfigMap trueup-ca in place of the image's certificates, for every service and
# for git. So the bundle must hold the public roots too. On OpenShift, the label
# config.openshift.io/inject-trusted-cabundle=true fills the ConfigMap.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
- target: {kind: Deployment, name: trueup-(worker|notifier)}
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/env/-
      value: {name: SSL_CERT_FILE, value: /etc/trueup-ca/ca-bundle.crt}
    - op: add
      path: /spec/template/spec/containers/0/env/-
      value: {name: GIT_SSL_CAINFO, value: /etc/trueup-ca/ca-bundle.crt}
    - op: add
      path: /spec/template/spec/containers/0/volumeMounts/-
      value: {name: ca, mountPath: /etc/trueup-ca, readOnly: true}
    - op: add
      path: /spec/template/spec/volumes/-
      value: {name: ca, configMap: {name: trueup-ca}}
