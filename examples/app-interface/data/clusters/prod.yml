$schema: /openshift/cluster-1.yml
name: prod

ocm:
  $ref: /ocm/acme.yml
spec:
  product: osd

machinePools:
- id: worker
  instance_type: m5.xlarge
  replicas: 3
- id: infra
  instance_type: r5.xlarge
  replicas: 2
  labels:
    role: infra
  taints:
  - {key: role, value: infra, effect: NoSchedule}

serverUrl: https://kube.example.com
automationToken:
  path: secret/clusters/prod
  field: token
