# Fetches over SSH, with the keys ssh-privatekey and known_hosts of the Secret trueup-git-ssh.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
- target: {kind: Deployment, name: trueup-worker}
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/env/-
      value:
        name: GIT_SSH_COMMAND
        value: ssh -i /etc/git-ssh/ssh-privatekey -o IdentitiesOnly=yes -o StrictHostKeyChecking=yes -o UserKnownHostsFile=/etc/git-ssh/known_hosts
    - op: add
      path: /spec/template/spec/containers/0/volumeMounts/-
      value: {name: git-ssh, mountPath: /etc/git-ssh, readOnly: true}
    - op: add
      path: /spec/template/spec/volumes/-
      value: {name: git-ssh, secret: {secretName: trueup-git-ssh}}
