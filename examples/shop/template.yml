apiVersion: template.openshift.io/v1
kind: Template
metadata:
  name: web

parameters:
- name: IMAGE_TAG
- name: REPLICAS
  value: "1"
- name: TOKEN_KEY
  required: true

objects:
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: web
  spec:
    replicas: ${{REPLICAS}}
    selector:
      matchLabels: {app: web}
    template:
      metadata:
        labels: {app: web}
      spec:
        containers:
        - name: web
          image: images.example.com/acme/web:${IMAGE_TAG}
          env:
          - name: TOKEN
            valueFrom:
              secretKeyRef:
                name: api
                key: ${TOKEN_KEY}
