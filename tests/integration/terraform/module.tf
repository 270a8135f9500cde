# Stands for a database, and needs no provider.

variable "values" {
  validation {
    condition     = try(var.values.size, 1) < 100
    error_message = "That is too large."
  }
}

resource "terraform_data" "this" {
  input = { size = try(var.values.size, 1), note = try(var.values.note, "") }

  provisioner "local-exec" {
    command = try(var.values.on_create, "true")
  }
}

output "secret" {
  sensitive = true
  value = {
    "db.password" = "marker-${var.values.identifier}"
    "db.port"     = 5432
    note          = terraform_data.this.output.note
  }
}
