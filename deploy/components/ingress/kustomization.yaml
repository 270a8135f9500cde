# Lets the forge reach the webhooks, and nothing else. OpenShift makes a Route of the Ingress.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- ingress.yaml
