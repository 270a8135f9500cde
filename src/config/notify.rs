//! Where `trueup notify` posts, and what it links to.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Pattern;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    /// The first that matches a report gets its message. Without one, `TRUEUP_SLACK_WEBHOOK_URL` does.
    pub routes: Vec<Route>,
    pub slack_bot: Option<SlackBot>,
    pub commit_status: Option<CommitStatus>,
}

/// Posts to the channel that the data name for a target, unless a route matches.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SlackBot {
    /// Holds a bot token with the scope `chat:write`, and is read anew for each message.
    pub token_file: PathBuf,
    /// By default, `https://slack.com/api`.
    #[schemars(with = "Option<String>")]
    pub api_url: Option<Url>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ui {
    /// Where people reach `trueup ui`. Messages and commit statuses link to it, and the page accepts its host.
    #[schemars(with = "Option<String>")]
    pub url: Option<Url>,
    /// The forge's page of the repository, such as `https://github.com/ops/app-interface`, for links to files.
    #[schemars(with = "Option<String>")]
    pub repository_url: Option<Url>,
}

/// An absent key matches everything.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub app: Option<Pattern>,
    pub slack_channel: Option<Pattern>,
    pub reconciler: Option<Pattern>,
    pub cluster: Option<Pattern>,
    /// Holds the URL of a Slack incoming webhook, and is read anew for each message.
    pub webhook_url_file: PathBuf,
}

/// Sets each summary as the status of its commit.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitStatus {
    pub forge: Forge,
    /// Such as `https://api.github.com` or `https://gitlab.example.com/api/v4`.
    #[schemars(with = "String")]
    pub api_url: Url,
    /// Such as `ops/app-interface`.
    pub repository: String,
    pub token_file: PathBuf,
    /// Whether each merge request also gets one comment with its plan, which all its readers can see.
    #[serde(default)]
    pub comment: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Forge {
    GitHub,
    GitLab,
}
