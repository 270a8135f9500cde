# The keys that this module knows, with their defaults.
locals {
  defaults = {
    identifier = null
    tags       = {}
    region     = null
    versioning = true
    acl        = "private"
  }
  values = merge(local.defaults, { for key, value in var.values : key => value if value != null })
}

# Not an object type, since Terraform drops in silence the keys that such a type lacks.
variable "values" {
  type = any

  validation {
    condition     = length(setsubtract(keys(var.values), keys(local.defaults))) == 0
    error_message = "This module does not know these keys: ${join(", ", setsubtract(keys(var.values), keys(local.defaults)))}."
  }

  validation {
    condition     = coalesce(lookup(var.values, "acl", null), "private") == "private"
    error_message = "This module makes only private buckets."
  }
}
