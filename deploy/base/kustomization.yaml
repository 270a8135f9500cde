apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
- worker.yaml
- notifier.yaml
- network-policy.yaml

configMapGenerator:
- name: trueup-settings
  files: [trueup.toml]
- name: trueup-environment
  literals:
  - REPOSITORY=https://git.example.com/ops/app-interface.git
  - VAULT_ADDR=https://vault.example.com
  - TRUEUP_CONFIG=/etc/trueup/trueup.toml
  - TRUEUP_LOG_FORMAT=json
