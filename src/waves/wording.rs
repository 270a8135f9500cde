//! The words in which reports and commands tell of a rollout.

use super::{
    member::MemberState,
    news::listed,
    rollout::{Halt, Rollout},
};
use crate::model::{Code, Finding, quoted};

impl Rollout {
    pub fn undo_command(&self) -> String {
        format!("trueup rollback --app {} --reason TEXT", quoted(&globset::escape(&self.owner.app)))
    }

    /// Returns the commands that an operator can choose from, each after the words that say what it is for.
    pub fn commands(&self) -> Vec<(&'static str, String)> {
        let mut commands = Vec::new();
        if self.needs_undo() {
            commands.push(("to undo it:", self.undo_command()));
        }
        if let Some(release) = self.release_command() {
            commands.push(("to let it start there:", release));
        } else if !self.unreached().is_empty() {
            commands.push(("to let it through:", self.proceed_command()));
        }
        commands
    }

    /// Returns the command that lets the change try again, if only a rollback has halted it.
    pub fn release_command(&self) -> Option<String> {
        let halt = self.halt.as_ref().filter(|halt| halt.is_by_rollback)?;
        Some(format!("trueup rollback --release {}", quoted(&halt.failed.name)))
    }

    /// Whether the change is halted, and still has to be undone.
    fn needs_undo(&self) -> bool {
        let is_undone = self.members.iter().any(|member| member.standing == MemberState::RolledBack);
        self.halt.as_ref().is_some_and(|halt| !halt.is_by_rollback) && !is_undone
    }

    fn proceed_command(&self) -> String {
        format!("trueup proceed --app {} --reason TEXT", quoted(&self.owner.app))
    }

    /// Says in one sentence where the rollout stands.
    pub fn summary(&self) -> String {
        let cause = &self.cause;
        let wave = self.wave;
        match (&self.halt, &self.proceeded_by) {
            (Some(Halt { failed, is_by_rollback: true, .. }), _) => {
                format!("{cause} is halted, because {} was rolled back", failed.namespace_path())
            }
            (Some(Halt { failed, reason, .. }), _) => {
                format!("{cause} is halted, because it has failed in {}: {reason}", failed.namespace_path())
            }
            (None, Some(by)) => format!("{cause} goes to all namespaces at once, as {by} has said"),
            (None, None) => format!("{cause} is in wave {wave}, with {}", listed(&self.present_wave())),
        }
    }

    /// Returns the finding for the report of a member that has not been let in.
    pub fn finding(&self) -> Finding {
        if self.halt.is_some() {
            let cure = match self.release_command() {
                Some(release) => format!("to let it start there: {release}"),
                None => format!("push a fix, or undo it: {}", self.undo_command()),
            };
            return Code::WAVE_HALTED.finding(self.summary()).help(cure);
        }
        let cause = &self.cause;
        let wave = self.wave;
        let bake = humantime::format_duration(self.bake);
        let names = listed(&self.present_wave());
        let words = format!(
            "{cause} goes out in waves, and this waits until wave {wave} ({names}) has been healthy for {bake}"
        );
        // The rollout wakes the member, so it needs no rechecks.
        Finding { waits: false, ..Code::WAVE_WAITING.finding(words) }
    }
}
