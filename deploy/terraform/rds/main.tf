# A database that is encrypted, not public, backed up, and protected from deletion unless its values say otherwise.

terraform {
  required_providers {
    aws    = { source = "hashicorp/aws", version = "~> 6.0" }
    random = { source = "hashicorp/random", version = "~> 3.6" }
  }
}

variable "values" {
  type = object({
    identifier                  = string
    tags                        = map(string)
    region                      = optional(string)
    engine                      = optional(string, "postgres")
    engine_version              = optional(string)
    allow_major_version_upgrade = optional(bool)
    auto_minor_version_upgrade  = optional(bool, false)
    apply_immediately           = optional(bool, false)
    instance_class              = optional(string, "db.t4g.small")
    multi_az                    = optional(bool, false)
    allocated_storage           = optional(number, 20)
    storage_type                = optional(string, "gp3")
    backup_retention_period     = optional(number, 7)
    deletion_protection         = optional(bool, true)
    skip_final_snapshot         = optional(bool, false)
    parameter_group_name        = optional(string)
    db_subnet_group_name        = optional(string)
    vpc_security_group_ids      = optional(list(string))
    name                        = optional(string, "app")
    username                    = optional(string, "app")
    output_resource_db_name     = optional(string)
    reset_password              = optional(string)

    # Named only to be refused. Terraform drops any other key in silence.
    publicly_accessible = optional(bool, false)
    storage_encrypted   = optional(bool, true)
    replica_source      = optional(any)
    parameter_group     = optional(any)
    ca_cert             = optional(any)
  })

  validation {
    condition     = var.values.storage_encrypted && !var.values.publicly_accessible
    error_message = "This module makes only encrypted databases that are not public."
  }

  validation {
    condition     = var.values.replica_source == null && var.values.parameter_group == null && var.values.ca_cert == null
    error_message = "This module knows neither replica_source, parameter_group nor ca_cert."
  }
}

resource "random_password" "this" {
  length  = 20
  special = false
  keepers = { reset_password = coalesce(var.values.reset_password, "never") }
}

resource "aws_db_instance" "this" {
  identifier = var.values.identifier
  region     = var.values.region
  tags       = var.values.tags

  engine                      = var.values.engine
  engine_version              = var.values.engine_version
  allow_major_version_upgrade = var.values.allow_major_version_upgrade
  auto_minor_version_upgrade  = var.values.auto_minor_version_upgrade
  apply_immediately           = var.values.apply_immediately
  parameter_group_name        = var.values.parameter_group_name

  instance_class    = var.values.instance_class
  multi_az          = var.values.multi_az
  allocated_storage = var.values.allocated_storage
  storage_type      = var.values.storage_type
  storage_encrypted = true

  publicly_accessible    = false
  db_subnet_group_name   = var.values.db_subnet_group_name
  vpc_security_group_ids = var.values.vpc_security_group_ids

  backup_retention_period   = var.values.backup_retention_period
  deletion_protection       = var.values.deletion_protection
  skip_final_snapshot       = var.values.skip_final_snapshot
  final_snapshot_identifier = "${var.values.identifier}-final"

  db_name  = var.values.name
  username = var.values.username
  password = random_password.this.result
}

output "secret" {
  sensitive = true
  value = merge(
    {
      "db.host"     = aws_db_instance.this.address
      "db.port"     = aws_db_instance.this.port
      "db.name"     = coalesce(var.values.output_resource_db_name, var.values.name)
      "db.user"     = var.values.username
      "db.password" = random_password.this.result
    },
    var.values.reset_password == null ? {} : { reset_password = var.values.reset_password },
  )
}
