//! Carries a job's output from a pipe to its log file, which the job itself cannot reach.

use std::{
    fs::File,
    io::{self, ErrorKind, PipeReader, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
};

use bytesize::ByteSize;

pub(crate) struct Log {
    pipe: PipeReader,
    path: PathBuf,
    /// Made on the first byte, because most short jobs print nothing.
    file: Option<File>,
    limit: u64,
    written: u64,
    /// Why the log is not whole.
    loss: Option<String>,
}

impl Log {
    /// `pipe` must not block.
    pub fn new(pipe: PipeReader, limit: u64) -> Self {
        Self { pipe, path: PathBuf::new(), file: None, limit, written: 0, loss: None }
    }

    pub fn begin(&mut self, path: PathBuf) {
        (self.path, self.file, self.written, self.loss) = (path, None, 0, None);
    }

    /// Moves one bufferful, and says whether there was any. It reads on after a failure, so that
    /// the job is never stuck on a full pipe.
    pub fn pump(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        let read = match self.pipe.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            read => read?,
        };
        if read > 0 && self.loss.is_none() {
            self.loss =
                self.keep(&buffer[..read]).err().map(|error| format!("its log was cut short: {error}"));
        }
        Ok(read > 0)
    }

    /// Empties the pipe once its writers are dead, and says why the log is not whole, if it is not.
    pub fn end(&mut self, buffer: &mut [u8]) -> io::Result<Option<String>> {
        while self.pump(buffer)? {}
        self.file = None;
        Ok(self.loss.take())
    }

    fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        let room = (self.limit - self.written).min(bytes.len() as u64);
        let file = match self.file.take() {
            Some(file) => file,
            None => File::create(&self.path)?,
        };
        self.file.insert(file).write_all(&bytes[..room as usize])?;
        self.written += room;
        if room < bytes.len() as u64 {
            return Err(io::Error::other(format!("the host keeps {} of each log", ByteSize(self.limit))));
        }
        Ok(())
    }
}

impl AsFd for Log {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}
