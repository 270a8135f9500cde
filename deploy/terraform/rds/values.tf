# The keys that this module knows, with their defaults.
locals {
  defaults = {
    identifier                  = null
    tags                        = {}
    region                      = null
    engine                      = "postgres"
    engine_version              = null
    allow_major_version_upgrade = null
    auto_minor_version_upgrade  = false
    apply_immediately           = false
    instance_class              = "db.t4g.small"
    multi_az                    = false
    allocated_storage           = 20
    storage_type                = "gp3"
    backup_retention_period     = 7
    deletion_protection         = true
    skip_final_snapshot         = false
    parameter_group_name        = null
    db_subnet_group_name        = null
    vpc_security_group_ids      = null
    name                        = "app"
    username                    = "app"
    output_resource_db_name     = null
    reset_password              = null
    publicly_accessible         = false
    storage_encrypted           = true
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
    condition     = tobool(lookup(var.values, "storage_encrypted", true)) != false && tobool(lookup(var.values, "publicly_accessible", false)) != true
    error_message = "This module makes only encrypted databases that are not public."
  }
}
