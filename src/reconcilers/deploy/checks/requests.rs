//! Makes a run's requests a few at a time.

use futures::{StreamExt, future::BoxFuture, stream};

const AT_ONCE: usize = 8;

pub async fn all<T>(requests: Vec<BoxFuture<'_, T>>) -> Vec<T> {
    stream::iter(requests).buffered(AT_ONCE).collect().await
}
