//! What a stream's next `sync` reports.

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::runtime::Receipt;

/// A stream's first failure since its last sync.
#[derive(Default)]
pub(crate) struct StreamFailures {
    first: Mutex<Option<Error>>,
    /// Another stream may run this one's checks of indices. These name the latest records that each such stream holds.
    elsewhere: Mutex<Vec<Receipt>>,
}

impl StreamFailures {
    pub fn report(&self, error: &Error) {
        self.first.lock().get_or_insert_with(|| error.clone());
    }

    /// Makes the next sync wait for some records of another stream.
    pub fn expect_from(&self, receipt: Receipt) {
        let mut receipts = self.elsewhere.lock();
        receipts.retain(|earlier| !earlier.shares_timeline(receipt));
        receipts.push(receipt);
    }

    /// Waits for the records that other streams hold, and gives up the first failure.
    pub fn take(&self) -> Result<()> {
        let elsewhere = std::mem::take(&mut *self.elsewhere.lock());
        elsewhere.into_iter().for_each(Receipt::settle);
        self.first.lock().take().map_or(Ok(()), Err)
    }
}
