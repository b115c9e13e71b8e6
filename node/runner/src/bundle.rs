//! The one file that carries an attempt's logs and outputs home.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, ErrorKind, Read, Write},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use gridmoot_protocol::{
    files::Blob,
    outcome::{ElementResult, Ending, LogStream, Span, brief},
};

use crate::{
    AttemptDirectory,
    workspace::{Output, Outputs},
};

const BUFFER_BYTES: usize = 256 << 10;

/// Appends and hashes. The file is made only when there is something to put in it.
pub(crate) struct Bundle {
    path: PathBuf,
    file: Option<File>,
    hasher: blake3::Hasher,
}

impl Bundle {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, hasher: blake3::Hasher::new() }
    }

    /// Takes in what is already on disk up to `prefix`, if that matches its hash.
    pub fn verify_up_to(&mut self, prefix: Blob) -> io::Result<bool> {
        let mut hasher = self.hasher.clone();
        let mut buffer = vec![0; BUFFER_BYTES];
        while hasher.count() < prefix.size {
            let wanted = (prefix.size - hasher.count()).min(BUFFER_BYTES as u64) as usize;
            match self.file()?.read_at(&mut buffer[..wanted], hasher.count())? {
                0 => return Ok(false),
                read => hasher.update(&buffer[..read]),
            };
        }
        let matches = prefix.digest == hasher.finalize().into();
        if matches {
            self.hasher = hasher;
        }
        Ok(matches)
    }

    pub fn blob(&self) -> Blob {
        Blob { digest: self.hasher.finalize().into(), size: self.hasher.count() }
    }

    /// Adds an element's logs and outputs. Whatever cannot be added turns a success into a failure.
    pub fn pack(&mut self, directory: &AttemptDirectory, outputs: Outputs, result: &mut ElementResult) {
        let mut problem = outputs.problem;
        let mut span_or_note = |outcome: io::Result<Span>, what: &str| {
            outcome.unwrap_or_else(|error| {
                problem.get_or_insert(format!("its {what} could not be saved at the host: {error}"));
                Span::default()
            })
        };
        for stream in LogStream::BOTH {
            let log = directory.log(result.index, stream);
            result.logs[stream as usize] = span_or_note(self.append(|to| copy_log(&log, to)), "log");
        }
        if !outputs.found.is_empty() {
            result.outputs = span_or_note(self.append(|to| archive(&outputs.found, to)), "outputs");
        }
        let mut remarks: Vec<String> = result.remark.take().into_iter().chain(outputs.remark).collect();
        match problem {
            Some(problem) if result.ending.is_success() => result.ending = Ending::Incomplete(brief(problem)),
            // That a failed job left out an output is no news, but a failure to save one is.
            Some(problem) if !outputs.only_missing => remarks.push(problem),
            _ => {}
        }
        result.remark = (!remarks.is_empty()).then(|| brief(remarks.join("; ")));
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.file
            .iter()
            .try_for_each(|file| file.set_len(self.hasher.count()).and_then(|()| file.sync_all()))?;
        // The file's name must last as well as its contents.
        self.file
            .iter()
            .filter_map(|_| self.path.parent())
            .try_for_each(|parent| File::open(parent)?.sync_all())
    }

    /// Appends all that `write` writes, or nothing.
    fn append(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Span> {
        let before = self.hasher.clone();
        let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, &mut *self);
        let outcome = write(&mut buffered).and_then(|()| buffered.flush());
        drop(buffered.into_parts());
        if let Err(error) = outcome {
            self.hasher = before;
            self.file.iter().try_for_each(|file| file.set_len(self.hasher.count()))?;
            return Err(error);
        }
        Ok(Span { offset: before.count(), length: self.hasher.count() - before.count() })
    }

    fn file(&mut self) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => File::options().read(true).write(true).create(true).truncate(false).open(&self.path)?,
        };
        Ok(self.file.insert(file))
    }
}

impl Write for Bundle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let offset = self.hasher.count();
        self.file()?.write_all_at(bytes, offset)?;
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn copy_log(path: &Path, to: &mut dyn Write) -> io::Result<()> {
    match File::open(path) {
        Ok(file) => io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, file), to).map(drop),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn archive(outputs: &[Output], to: &mut dyn Write) -> io::Result<()> {
    let mut builder = tar::Builder::new(to);
    for Output { name, path, metadata } in outputs {
        let mut header = tar::Header::new_gnu();
        header.set_mode(if metadata.is_dir() || metadata.mode() & 0o100 != 0 { 0o755 } else { 0o644 });
        header.set_mtime(metadata.mtime().max(0) as u64);
        header.set_uid(0);
        header.set_gid(0);
        if metadata.is_dir() {
            header.set_entry_type(tar::EntryType::Directory);
            header.set_size(0);
            builder.append_data(&mut header, name, io::empty())?;
        } else {
            let file =
                File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
            header.set_entry_type(tar::EntryType::Regular);
            header.set_size(metadata.len());
            let mut contents = file.take(metadata.len());
            builder.append_data(&mut header, name, &mut contents)?;
            if contents.limit() > 0 {
                return Err(io::Error::other(format!("{name} shrank while it was being read")));
            }
        }
    }
    builder.finish()
}
