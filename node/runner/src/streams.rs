//! A step's own files, which the supervisor opens with the job's rights.

use std::{
    fs::{self, File},
    io::{self, PipeWriter, Read, Seek, SeekFrom, Take, Write},
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::Context;

use crate::launch::Launch;

/// What is copied between two looks at the job, so that a flood delays no order.
const TURN_BYTES: u64 = 4 << 20;

/// Follows the files that stand for a step's output, so that its logs are live all the same.
#[derive(Default)]
pub(crate) struct Echoes<'a>(Vec<(Take<File>, &'a PipeWriter)>);

impl<'a> Echoes<'a> {
    /// Writes the step's files, and gives `command` its streams.
    pub fn connect(
        command: &mut Command,
        launch: &Launch,
        work: &Path,
        pipes: &'a [PipeWriter; 2],
    ) -> anyhow::Result<Self> {
        for (name, contents) in &launch.files {
            create(&work.join(name), 0o700, false)
                .and_then(|mut file| file.write_all(contents))
                .with_context(|| format!("cannot write {name}"))?;
        }
        command.stdin(match &launch.input {
            Some(name) => File::open(work.join(name)).with_context(|| format!("cannot read {name}"))?.into(),
            None => Stdio::null(),
        });
        let mut echoes = Self::default();
        let mut open = |stream: usize| -> anyhow::Result<OwnedFd> {
            let Some(name) = &launch.logs[stream] else { return Ok(pipes[stream].try_clone()?.into()) };
            let file = create(&work.join(name), 0o666, launch.appends)
                .with_context(|| format!("cannot write the log {name}"))?;
            if file.metadata()?.is_file() {
                let mut reader = File::open(work.join(name))?;
                reader.seek(SeekFrom::End(0))?;
                echoes.0.push((reader.take(launch.echo_bytes), &pipes[stream]));
            }
            Ok(file.into())
        };
        let output = open(0)?;
        let is_joined = launch.joined || launch.logs[0].is_some() && launch.logs[0] == launch.logs[1];
        command.stderr(if is_joined { output.try_clone()? } else { open(1)? }).stdout(output);
        Ok(echoes)
    }

    /// Says whether there was anything new. A failure loses nothing: the file itself goes home.
    pub fn copy(&mut self) -> bool {
        let copied =
            self.0.iter_mut().map(|(file, pipe)| io::copy(&mut file.take(TURN_BYTES), pipe).unwrap_or(0));
        copied.sum::<u64>() > 0
    }
}

/// Empty unless `keep`, and appended to, so that a script's own `>>` to its log overwrites nothing.
fn create(path: &Path, mode: u32, keep: bool) -> io::Result<File> {
    path.parent().into_iter().try_for_each(fs::create_dir_all)?;
    File::options()
        .write(true)
        .create(true)
        .truncate(!keep)
        .custom_flags(libc::O_APPEND)
        .mode(mode)
        .open(path)
}
