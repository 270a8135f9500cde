//! Keeps the lists of a view short.

/// How many rows a table shows at once.
pub const PAGE: usize = 200;

/// Keeps the first `limit` items, and returns how many were left out.
pub fn keep_first<T>(items: &mut Vec<T>, limit: usize) -> usize {
    let left_out = items.len().saturating_sub(limit);
    items.truncate(limit);
    left_out
}
