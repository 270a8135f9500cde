# What the workers need of Vault, for a KV version 2 engine at secret/. Narrow the paths to those that your data names,
# and set restrict.vault_prefixes to the same.

# Cluster tokens, and whatever entries and secret parameters name.
path "secret/data/*" {
  capabilities = ["read"]
}

# Version numbers alone. With it, a rotation is noticed without reading the values.
path "secret/metadata/*" {
  capabilities = ["read"]
}

# Only for external resources and terraform-resources, whose outputs are stored. Use the folders that your
# external-resources settings and terraform.outputs_path name.
path "secret/data/outputs/*" {
  capabilities = ["read", "create", "update"]
}

# To tell a token that has expired from a path that is denied, and to renew it.
path "auth/token/lookup-self" {
  capabilities = ["read"]
}

path "auth/token/renew-self" {
  capabilities = ["update"]
}
