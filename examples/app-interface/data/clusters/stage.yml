$schema: /openshift/cluster-1.yml
name: stage

ocm:
  $ref: /ocm/acme.yml
spec:
  product: rosa
  hypershift: true

machinePools:
- id: workers
  instance_type: m6i.large
  subnet: subnet-0a1
  autoscale:
    min_replicas: 1
    max_replicas: 4
