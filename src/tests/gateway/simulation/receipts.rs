//! Reads each receipt once, so that a simulation can attribute it to the gateway that just ran.

use countersign::kernel::{Receipt, codec};
use countersign::store::{Store, StoreError};

use crate::fixture::SandboxFixture;

pub struct ReceiptReader {
    store: Store,
    last_sequence: i64,
}

impl ReceiptReader {
    /// Creates a reader that starts at the first receipt.
    pub fn new(fixture: &mut SandboxFixture) -> Self {
        Self { store: fixture.connect_to_store(), last_sequence: 0 }
    }

    /// Returns the receipts that were committed since the last call.
    pub fn read_new_receipts(&mut self) -> Vec<Receipt> {
        let (snapshot, mut receipts) = (self.store.read().unwrap(), Vec::new());
        let result = snapshot.visit_receipts(self.last_sequence + 1..=i64::MAX, |signed| {
            self.last_sequence = signed.sequence;
            receipts.push(codec::decode(signed.body).unwrap());
            Ok::<_, StoreError>(())
        });
        result.map(|()| receipts).unwrap()
    }
}
