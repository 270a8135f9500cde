# For a cluster that has NATS, KEDA and the Prometheus operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: trueup

resources:
- ../../base

components:
- ../../components/monitoring
- ../../components/autoscaling

images:
- {name: trueup, newName: images.example.com/ops/trueup, newTag: 0.1.0}
