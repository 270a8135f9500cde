# Workers, the notifier and a NATS of their own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: trueup

resources:
- ../../base

components:
- ../../components/nats

images:
- {name: trueup, newName: images.example.com/ops/trueup, newTag: 0.1.0}
