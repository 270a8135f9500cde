$schema: /app-sre/saas-file-2.yml
name: web

app:
  $ref: /services/shop/app.yml
slack:
  channel: shop-deploys

managedResourceTypes: [ConfigMap, Deployment, Secret]
imagePatterns: [images.example.com/acme/]
allowedSecretParameterPaths: [secret/shop]

resourceTemplates:
- name: web
  url: https://git.example.com/acme/shop
  path: /template.yml
  targets:
  - namespace:
      $ref: /services/shop/prod.yml
    ref: main
    parameters:
      TOKEN_KEY: token
