//! `proceed`: lets the rest of an app's waves through at once.

use anyhow::{Result, ensure};

use super::{
    args, connect,
    control::{MAX_TEXT_BYTES, announce, reports, wake_now},
    exit::Exit,
};
use crate::{
    config::Config,
    model::{Activity, ActivityKind, clipped},
    status::text::{self, Escaped},
    waves::listed,
};

pub async fn run(args::Proceed { app, why, broker }: args::Proceed, config: &Config) -> Result<Exit> {
    ensure!(why.reason.as_ref().is_some_and(|reason| !reason.trim().is_empty()), "say why, with --reason");
    let bus = connect(&broker, config).await?;
    let rollouts = bus.waves(&app).await?.value.unwrap_or_default().rollouts;
    ensure!(!rollouts.is_empty(), "no change of `{app}` is going out in waves; `trueup status` lists those that are");
    let by = clipped(why.by.clone(), MAX_TEXT_BYTES);
    let spared = bus.change_waves(&app, |waves| waves.proceed(&by)).await?;

    let members =
        reports(&bus, |report| rollouts.iter().any(|rollout| rollout.member(&report.target).is_some())).await?;
    let targets = spared.iter().take(Activity::MAX_NAMED).cloned().collect();
    announce(&bus, Activity { targets, ..why.added_to(Activity::new(ActivityKind::Proceed, &by)) }, &members).await?;
    wake_now(&bus, members).await?;
    bus.wake_waves(&app).await?;
    let whom =
        if spared.is_empty() { "no namespace was waiting".into() } else { format!("it goes to {}", listed(&spared)) };
    text::print(&format!("Let the change of {} through: {}.\n", Escaped(&app), Escaped(&whom)));
    Ok(Exit::Fine)
}
