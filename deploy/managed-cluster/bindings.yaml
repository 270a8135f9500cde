# An account for trueup in a managed cluster, with the roles of rbac.yaml across the whole cluster. Put the token of its
# Secret into Vault, where the cluster's automationToken points. To keep it to some namespaces, use RoleBindings there.
apiVersion: v1
kind: Namespace
metadata:
  name: trueup-access
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trueup
  namespace: trueup-access
---
apiVersion: v1
kind: Secret
metadata:
  name: trueup-token
  namespace: trueup-access
  annotations: {kubernetes.io/service-account.name: trueup}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trueup-secret-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trueup-secret-sync}
subjects:
- {kind: ServiceAccount, name: trueup, namespace: trueup-access}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trueup-deploy-validation
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trueup-deploy-validation}
subjects:
- {kind: ServiceAccount, name: trueup, namespace: trueup-access}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trueup-rollout-status
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trueup-rollout-status}
subjects:
- {kind: ServiceAccount, name: trueup, namespace: trueup-access}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trueup-cluster-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trueup-cluster-reader}
subjects:
- {kind: ServiceAccount, name: trueup, namespace: trueup-access}
