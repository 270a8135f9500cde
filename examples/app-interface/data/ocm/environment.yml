$schema: /openshift/openshift-cluster-manager-environment-1.yml
name: production

url: https://ocm.example.com
accessTokenUrl: https://ocm.example.com/token
accessTokenClientId: trueup
accessTokenClientSecret:
  path: secret/ocm
  field: client_secret
