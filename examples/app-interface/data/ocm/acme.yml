$schema: /openshift/openshift-cluster-manager-1.yml
name: acme

orgId: org-acme
environment:
  $ref: /ocm/environment.yml
