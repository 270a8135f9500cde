# What the token of a managed cluster needs. Bind the first three in each managed namespace, or across the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-secret-sync
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, delete]
# For restarts under qontract.recycle.
- apiGroups: [apps, apps.openshift.io]
  resources: [deployments, statefulsets, daemonsets, deploymentconfigs]
  verbs: [list, patch]
# To see who needs a key before it is taken away.
- apiGroups: ["", batch]
  resources: [pods, jobs, cronjobs]
  verbs: [list]
# To see at once that a restart has failed, and halt its wave.
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list]
# Optional. Each write then leaves an Event.
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-deploy-validation
rules:
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [get, list, watch]
# A dry run takes the rights of the real write. List here the managedResourceTypes of your saas files, and the
# kinds that their Compositions compose or require.
- apiGroups: [""]
  resources: [secrets, configmaps, services, serviceaccounts, persistentvolumeclaims]
  verbs: [get, list, watch, create, patch]
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [get, list, watch, create, patch]
- apiGroups: [batch]
  resources: [jobs, cronjobs]
  verbs: [get, list, watch, create, patch]
- apiGroups: [route.openshift.io]
  resources: [routes]
  verbs: [get, list, watch, create, patch]
# To see whose replicas an autoscaler sets, where trueup deploys.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list]
# For a Route that sets a host or a certificate. Add `update` only if your deployer may change a live Route's host.
- apiGroups: [route.openshift.io]
  resources: [routes/custom-host]
  verbs: [create]
# For saas files with RoleBindings. Kubernetes refuses a binding, in a dry run too, unless the token has all the rights of
# its role, or `bind` on it. Name each role that may be bound.
# - apiGroups: [rbac.authorization.k8s.io]
#   resources: [rolebindings]
#   verbs: [get, list, watch, create, patch]
# - apiGroups: [rbac.authorization.k8s.io]
#   resources: [clusterroles, roles]
#   resourceNames: [view]
#   verbs: [bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-rollout-status
rules:
# Add `list` on any other managed type that has a Ready condition.
- apiGroups: [""]
  resources: [pods, services, persistentvolumeclaims]
  verbs: [list, watch]
- apiGroups: [apps, apps.openshift.io]
  resources: [deployments, replicasets, statefulsets, daemonsets, deploymentconfigs]
  verbs: [list, watch]
- apiGroups: [batch, autoscaling]
  resources: [jobs, horizontalpodautoscalers]
  verbs: [list, watch]
---
# Optional, and bound across the cluster. Without it, a new namespace or definition is noticed only by a recheck or
# resync, no composite is expanded, a claim that waits for its first consumer runs out of time, and a DaemonSet is
# waited for on cordoned nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-cluster-reader
rules:
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch]
- apiGroups: [apiextensions.crossplane.io]
  resources: [compositeresourcedefinitions, compositions, compositionrevisions]
  verbs: [list]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [list]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
