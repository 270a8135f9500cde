apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: trueup
spec:
  tls:
  - {hosts: [hooks.trueup.example.com], secretName: trueup-ingress-tls}
  rules:
  - host: hooks.trueup.example.com
    http:
      paths:
      - path: /webhooks
        pathType: Prefix
        backend: {service: {name: trueup, port: {name: http}}}
