# What the token of a managed cluster needs for the reconcilers that are off by default. Apply and bind only the roles
# of those that you turn on.

# Bind it across the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-namespaces
rules:
# On OpenShift, `create` and `delete` are needed here only for names whose first word is openshift, kube or kubernetes.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [project.openshift.io]
  resources: [projects]
  verbs: [get, delete]
- apiGroups: [project.openshift.io]
  resources: [projectrequests]
  verbs: [create]
---
# Bind it in each managed namespace. List here the managedResourceTypes of your namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-resources
rules:
- apiGroups: ["", route.openshift.io, monitoring.coreos.com, monitoring.rhobs]
  resources: [configmaps, secrets, services, serviceaccounts, routes, prometheusrules]
  verbs: [get, list, watch, create, patch, update, delete]
# For a Route that sets a host or a certificate.
- apiGroups: [route.openshift.io]
  resources: [routes/custom-host]
  verbs: [create, update]
# For restarts under qontract.recycle.
- apiGroups: [apps, apps.openshift.io]
  resources: [deployments, statefulsets, daemonsets, deploymentconfigs]
  verbs: [list, patch]
# To see at once that new pods fail, and halt their wave.
- apiGroups: ["", apps]
  resources: [pods, replicasets]
  verbs: [list]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
# Bind it in each namespace that is deployed to. List here the managedResourceTypes of your saas files. The deploy
# record needs ConfigMaps, and generated parameters need Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-deploy
rules:
- apiGroups: ["", apps, batch, autoscaling, route.openshift.io]
  resources:
    [configmaps, secrets, services, serviceaccounts, persistentvolumeclaims, deployments, statefulsets, daemonsets, jobs,
     cronjobs, horizontalpodautoscalers, routes]
  verbs: [get, list, watch, create, patch, update, delete]
- apiGroups: [route.openshift.io]
  resources: [routes/custom-host]
  verbs: [create, update]
# For health, and for what a replaced Deployment leaves behind.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list, delete]
- apiGroups: [apps.openshift.io]
  resources: [deploymentconfigs]
  verbs: [list, patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# For saas files with RoleBindings. Kubernetes refuses a binding, in a dry run too, unless the token has all the rights of
# its role, or `bind` on it. Name each role that may be bound.
# - apiGroups: [rbac.authorization.k8s.io]
#   resources: [rolebindings]
#   verbs: [get, list, watch, create, patch, update, delete]
# - apiGroups: [rbac.authorization.k8s.io]
#   resources: [clusterroles, roles]
#   resourceNames: [view]
#   verbs: [bind]
---
# Bind it in each namespace that has managedRoles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-access
rules:
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [get, list, watch, create, patch, delete]
# This list is the most that a merge can grant. `get` is for the warning role-missing, and works for a ClusterRole only
# if this role is bound across the cluster.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles, roles]
  resourceNames: [view, edit, admin]
  verbs: [bind, get]
---
# Bind it across the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-cluster-access
rules:
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings]
  verbs: [get, list, watch, create, patch, delete]
# This list is the most that a merge can grant.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [view]
  verbs: [bind, get]
- apiGroups: [user.openshift.io]
  resources: [groups]
  verbs: [get, list, watch, create]
# Whoever may patch a Group can put anybody into it, so name your managedGroups here.
- apiGroups: [user.openshift.io]
  resources: [groups]
  resourceNames: [developers]
  verbs: [patch]
---
# Bind it in each managed namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-namespace-policies
rules:
- apiGroups: ["", networking.k8s.io]
  resources: [resourcequotas, limitranges, networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
---
# Bind it in each namespace that gets a token, and in each that one is copied from.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-token-sync
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get]
# To see who needs a copy before it is deleted.
- apiGroups: ["", apps, apps.openshift.io, batch]
  resources: [pods, deployments, statefulsets, daemonsets, deploymentconfigs, jobs, cronjobs]
  verbs: [list]
