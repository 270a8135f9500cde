# Makes a client trust the broker's CA, and insist on TLS. It does not get the broker's key.
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: NATS_CA, value: /etc/nats-ca/ca.crt}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: nats-ca, mountPath: /etc/nats-ca, readOnly: true}
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: nats-ca
    secret: {secretName: trueup-nats-tls, items: [{key: ca.crt, path: ca.crt}]}
