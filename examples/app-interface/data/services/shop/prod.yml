$schema: /openshift/namespace-1.yml
name: shop

app:
  $ref: /services/shop/app.yml
cluster:
  $ref: /clusters/prod.yml

managedExternalResources: true
externalResources:
- provider: aws
  provisioner:
    $ref: /aws/main.yml
  resources:
  - provider: rds
    identifier: orders
    output_resource_name: database

openshiftResources:
- provider: vault-secret
  path: secret/shop/api
