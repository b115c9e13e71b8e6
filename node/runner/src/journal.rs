//! The runner's own record of what ran. Batch systems forget, and some misreport.

use std::{
    fs::File,
    io::{self, BufReader, ErrorKind, Write},
    path::Path,
    time::SystemTime,
};

use gridmoot_protocol::{
    codec::{self, KIB},
    enveloped,
    files::Blob,
    outcome::ElementResult,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    /// An element's processes are dead. Its files are not yet in the bundle.
    Ran(ElementResult),
    /// With the whole bundle as it then stood, so that any prefix can be checked.
    Packed(ElementResult, Blob),
    /// The runner starts nothing more, and all that it started is packed and on disk.
    Closed { fault: Option<String> },
}

enveloped!(Entry, JournalEntry, version 1, max 8 * KIB);

pub(crate) struct Journal(File);

impl Journal {
    pub fn create(path: &Path) -> io::Result<Self> {
        File::options().append(true).create_new(true).open(path).map(Self)
    }

    pub fn append(&mut self, entry: &Entry) -> io::Result<()> {
        self.0.write_all(&codec::frame(entry))
    }

    /// Shows that the runner lives, in case the batch system has lost sight of it.
    pub fn beat(&self) -> io::Result<()> {
        self.0.set_modified(SystemTime::now())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

/// The entries up to the first that is torn. A journal that is not there is empty.
pub(crate) fn read(path: &Path) -> io::Result<Vec<Entry>> {
    let mut reader = match File::open(path) {
        Ok(file) => BufReader::new(file),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };
    let mut entries = Vec::new();
    loop {
        match codec::read_frame(&mut reader) {
            Ok(entry) => entries.push(entry),
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidData) => {
                return Ok(entries);
            }
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_keep_their_bytes_and_a_torn_one_ends_the_journal() {
        let ran = Entry::Ran(ElementResult::bare(7, gridmoot_protocol::outcome::Ending::Exited(3)));
        assert_eq!(codec::encode(&ran), [[65, 0, 1, 0, 0, 7, 0, 3].as_slice(), &[0; 12]].concat());
        let closed = codec::frame(&Entry::Closed { fault: Some("a".into()) });
        assert_eq!(closed, [0, 0, 0, 8, 65, 0, 1, 0, 2, 1, 1, b'a']);

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [&codec::frame(&ran), &closed[..9]].concat()).unwrap();
        assert!(matches!(read(file.path()).unwrap()[..], [Entry::Ran(_)]));
    }
}
