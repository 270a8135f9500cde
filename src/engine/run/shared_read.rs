//! One read for all who ask at the same time. Nobody gets an answer that was asked for before they came.

use anyhow::Result;
use tokio::{sync::Mutex, time::Instant};

/// The last answer, with when its read began.
pub struct SharedRead<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> SharedRead<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub async fn get(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((begun, answer)) = &*last
            && *begun > asked
        {
            return Ok(answer.clone());
        }
        let begun = Instant::now();
        let answer = read.await?;
        *last = Some((begun, answer.clone()));
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, time::Duration};

    use super::*;

    #[tokio::test]
    async fn those_who_come_during_a_read_share_the_next_one() {
        let shared = SharedRead::new();
        let reads = Cell::new(0);
        let read = async || {
            reads.set(reads.get() + 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(reads.get())
        };
        let answers = tokio::try_join!(shared.get(read()), shared.get(read()), shared.get(read())).unwrap();
        assert_eq!(answers, (1, 2, 2));
        assert_eq!(shared.get(read()).await.unwrap(), 3);
    }
}
