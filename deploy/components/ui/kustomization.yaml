# The status page, behind oauth2-proxy. Set ui.url in the settings to the host of its Ingress.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- ui.yaml
