//! One read for all who asked before it began. Each gets an answer as fresh as a read of its own.

use std::time::Instant;

use anyhow::Result;
use tokio::sync::Mutex;

#[derive(Default)]
pub struct SharedRead<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> SharedRead<T> {
    pub async fn get(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        match &*last {
            Some((began, value)) if *began > asked => Ok(value.clone()),
            _ => Ok(last.insert((Instant::now(), read.await?)).1.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, time::Duration};

    use super::*;

    #[tokio::test]
    async fn those_who_ask_during_a_read_share_the_next_one() {
        let (shared, reads) = (SharedRead::default(), Cell::new(0));
        let ask = async || {
            let read = async {
                reads.set(reads.get() + 1);
                tokio::time::sleep(Duration::from_millis(1)).await;
                Ok(reads.get())
            };
            shared.get(read).await.unwrap()
        };
        assert_eq!(futures::future::join_all([ask(), ask(), ask()]).await, [1, 2, 2]);
        assert_eq!(ask().await, 3);
    }
}
