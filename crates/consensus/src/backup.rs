//! Copies of the state.

use std::fs::File;
use std::io;

use crate::Consensus;

impl Consensus {
    /// A backup of all that this server has applied, in a file without a name. It blocks.
    pub fn backup(&self) -> io::Result<File> {
        self.node.store.backup()
    }
}
