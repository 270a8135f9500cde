# A bucket that is encrypted, versioned and not public, and a user that may use its objects and nothing else.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

data "aws_partition" "this" {}

resource "aws_s3_bucket" "this" {
  bucket = local.values.identifier
  region = local.values.region
  tags   = local.values.tags
}

resource "aws_s3_bucket_public_access_block" "this" {
  bucket = aws_s3_bucket.this.id
  region = local.values.region

  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_server_side_encryption_configuration" "this" {
  bucket = aws_s3_bucket.this.id
  region = local.values.region

  rule {
    apply_server_side_encryption_by_default {
      sse_algorithm = "AES256"
    }
  }
}

resource "aws_s3_bucket_versioning" "this" {
  bucket = aws_s3_bucket.this.id
  region = local.values.region

  versioning_configuration {
    status = local.values.versioning ? "Enabled" : "Suspended"
  }
}

resource "aws_iam_user" "this" {
  name = local.values.identifier
  tags = local.values.tags
}

resource "aws_iam_user_policy" "this" {
  name = "bucket"
  user = aws_iam_user.this.name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect   = "Allow"
        Action   = ["s3:ListBucket", "s3:GetBucketLocation"]
        Resource = aws_s3_bucket.this.arn
      },
      {
        Effect   = "Allow"
        Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
        Resource = "${aws_s3_bucket.this.arn}/*"
      },
    ]
  })
}

resource "aws_iam_access_key" "this" {
  user = aws_iam_user.this.name
}

output "secret" {
  sensitive = true
  value = {
    bucket                = aws_s3_bucket.this.bucket
    aws_region            = aws_s3_bucket.this.region
    endpoint              = "s3.${aws_s3_bucket.this.region}.${data.aws_partition.this.dns_suffix}"
    aws_access_key_id     = aws_iam_access_key.this.id
    aws_secret_access_key = aws_iam_access_key.this.secret
  }
}
