//! The types that all other modules share. Nothing here does I/O.

mod activity;
mod change;
mod codes;
mod commit;
mod event;
mod finding;
mod order;
mod release;
mod report;
mod review;
mod shell;
mod summary;
mod target;
mod transition;

pub use activity::{Activity, ActivityKind};
pub use change::{Blame, Change, Outcome, Verdict};
pub use codes::CodeDoc;
pub use commit::{Commit, CommitInfo, DataVersion};
pub use event::{CloudEvent, Push, Repository, VaultChange};
pub use finding::{Code, Effect, Finding, Place, Severity};
pub use order::{
    Ending, FinishedOrder, HeldVersions, Order, Request, Rollback, Undo, UndoneData, UndoneRotation, UndoneRotations,
};
pub use release::{
    Announcement, ChannelData, Facts, ParentConfig, PreviousRelease, Promotion, Release, VaultVersion, VaultVersions,
};
pub use report::{Action, Difference, Owner, Report, Status, Verb};
pub use review::{Group, PlannedWaves, Review};
pub use shell::{always_quoted, quoted};
pub use summary::Summary;
pub use target::Target;
pub use transition::{Transition, TransitionKind};

/// Cuts text that came from outside down to `limit` bytes, and marks the cut.
pub fn clipped(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit));
        text.push('…');
    }
    text
}

/// A short stand-in for `text`, fit for a key.
pub fn digest(text: impl AsRef<[u8]>) -> String {
    use sha2::{Digest, Sha256};
    hex::encode(&Sha256::digest(text)[..8])
}

/// Decodes base64. Line breaks are allowed, as the `base64` program writes them.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    use base64::{Engine, prelude::BASE64_STANDARD};
    BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>()).ok()
}
