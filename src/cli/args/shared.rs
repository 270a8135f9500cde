//! The flags that several groups of commands share.

use clap::Args;

use crate::config::{Pattern, Span};

#[derive(Args, Default)]
pub struct Selection {
    /// Only this reconciler; may be repeated
    #[arg(long, value_name = "RECONCILER")]
    pub only: Vec<String>,

    /// Only the targets whose name matches, such as 'prod-*'; `prod` covers `prod/shop` too
    #[arg(long, value_name = "GLOB")]
    pub target: Option<Pattern>,
    /// Only the targets of the apps whose name matches
    #[arg(long, value_name = "GLOB")]
    pub app: Option<Pattern>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.only.is_empty() && self.target.is_none() && self.app.is_none()
    }
}

#[derive(Args)]
pub struct Broker {
    /// The broker
    #[arg(long, env = "NATS_URL", hide_env_values = true, default_value = "nats://127.0.0.1:4222", value_name = "URL")]
    pub nats: String,
}

#[derive(Args)]
pub struct Control {
    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub broker: Broker,
}

pub(super) fn span(text: &str) -> anyhow::Result<Span> {
    text.to_owned().try_into()
}
