//! The plan guard against a stand-in for RDS, and `terraform-resources` with real OpenTofu.

mod aws;
mod guard;
mod resources;

use serde_json::json;

use crate::support::site::Site;

const SHOP: &str = "services/shop/prod.yml";
const ACCOUNT: &str = "aws/main.yml";

async fn with_keys(site: Site) -> Site {
    site.vault
        .write("aws/main", json!({"aws_access_key_id": "KEYID", "aws_secret_access_key": "marker-aws-key"}))
        .await;
    site
}

/// Adds keys to the example's database.
fn extend_spec(site: &Site, keys: &[&str]) {
    site.repo.replace(SHOP, "identifier: orders\n", &format!("identifier: orders\n    {}\n", keys.join("\n    ")));
}
