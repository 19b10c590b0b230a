//! Opens connections before they are needed, since each costs two round trips more than a request.

use std::time::Duration;

use super::Cluster;
use crate::runtime::task::Task;

/// A server that has not answered by then is far enough away for its round trips to count.
const FAR: Duration = Duration::from_millis(20);
/// The requests with which a pass begins, each on a connection of its own.
const FIRST_READS: usize = 6;

impl Cluster {
    /// Opens up to `wanted` in the background, less those `in_use`, unless the pass has done so. The
    /// pool opens one only for a request, so this sends the cheapest there is.
    pub(super) fn open_connections(&self, wanted: usize, in_use: usize) {
        let others = in_use..wanted.min(self.concurrency());
        let mut warming = self.shared.warming.borrow_mut();
        if warming.is_none() && !others.is_empty() {
            let cluster = self.clone();
            *warming = Some(Task::spawn(async move {
                drop(
                    cluster
                        .each(others, async |_| cluster.version().await)
                        .await,
                )
            }));
        }
    }

    /// Waits for one of a pass's first reads, and opens the `wanted` connections if that is slow.
    pub async fn warming_if_far<T>(
        &self,
        read: impl Future<Output = T>,
        wanted: impl Fn() -> usize,
    ) -> T {
        let mut read = std::pin::pin!(read);
        if let Ok(answer) = tokio::time::timeout(FAR, &mut read).await {
            return answer;
        }
        self.open_connections(wanted(), FIRST_READS);
        read.await
    }
}
