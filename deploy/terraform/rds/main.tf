# A database that is encrypted, not public, backed up, and protected from deletion unless its values say otherwise.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws    = { source = "hashicorp/aws", version = "~> 6.0" }
    random = { source = "hashicorp/random", version = "~> 3.6" }
  }
}

resource "random_password" "this" {
  length  = 20
  special = false
  keepers = { reset_password = coalesce(local.values.reset_password, "never") }
}

resource "aws_db_instance" "this" {
  identifier = local.values.identifier
  region     = local.values.region
  tags       = local.values.tags

  engine                      = local.values.engine
  engine_version              = local.values.engine_version
  allow_major_version_upgrade = local.values.allow_major_version_upgrade
  auto_minor_version_upgrade  = local.values.auto_minor_version_upgrade
  apply_immediately           = local.values.apply_immediately
  parameter_group_name        = local.values.parameter_group_name

  instance_class    = local.values.instance_class
  multi_az          = local.values.multi_az
  allocated_storage = local.values.allocated_storage
  storage_type      = local.values.storage_type
  storage_encrypted = true

  publicly_accessible    = false
  db_subnet_group_name   = local.values.db_subnet_group_name
  vpc_security_group_ids = local.values.vpc_security_group_ids

  backup_retention_period   = local.values.backup_retention_period
  deletion_protection       = local.values.deletion_protection
  skip_final_snapshot       = local.values.skip_final_snapshot
  final_snapshot_identifier = "${local.values.identifier}-final"

  db_name  = local.values.name
  username = local.values.username
  password = random_password.this.result
}

output "secret" {
  sensitive = true
  value = merge(
    {
      "db.host"     = aws_db_instance.this.address
      "db.port"     = aws_db_instance.this.port
      "db.name"     = coalesce(local.values.output_resource_db_name, local.values.name)
      "db.user"     = local.values.username
      "db.password" = random_password.this.result
    },
    local.values.reset_password == null ? {} : { reset_password = local.values.reset_password },
  )
}
