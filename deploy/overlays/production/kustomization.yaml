# For a cluster that has NATS, KEDA and the Prometheus operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: trueup

resources:
- ../../base

components:
- ../../components/monitoring
- ../../components/autoscaling
- ../../components/ingress
- ../../components/ui
- ../../components/git-ssh
- ../../components/private-ca

images:
- {name: trueup, newName: images.example.com/ops/trueup, newTag: 0.1.0}
- {name: oauth2-proxy, newName: images.example.com/ops/oauth2-proxy, newTag: v7}
