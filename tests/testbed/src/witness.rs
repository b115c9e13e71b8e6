//! Counts the starts of jobs outside the product: each writes a line to a named pipe.
//!
//! A pipe can be written even where a sandbox shows it read-only.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{Arc, Mutex, mpsc},
};

use nix::{sys::stat::Mode, unistd::mkfifo};

/// The sites at which each job and index has started, in order.
pub type Starts = BTreeMap<(String, u32), Vec<String>>;

pub struct Witness {
    pipe: File,
    starts: Arc<Mutex<Starts>>,
    caught_up: Mutex<mpsc::Receiver<()>>,
}

impl Witness {
    pub fn listen(path: &Path) -> Self {
        mkfifo(path, Mode::empty()).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
        // Open for writing too, so that the pipe never reads as ended.
        let pipe = File::options().read(true).write(true).open(path).unwrap();
        let starts = Arc::new(Mutex::new(Starts::new()));
        let (reader, heard) = (BufReader::new(pipe.try_clone().unwrap()), starts.clone());
        let (catch_up, caught_up) = mpsc::channel();
        std::thread::spawn(move || {
            for line in reader.lines().map(Result::unwrap).take_while(|line| line != "end") {
                match line.split(' ').collect::<Vec<_>>()[..] {
                    [job, index, site] => {
                        let element = (job.to_owned(), index.parse().unwrap());
                        heard.lock().unwrap().entry(element).or_default().push(site.to_owned());
                    }
                    _ => catch_up.send(()).unwrap(),
                }
            }
        });
        Self { pipe, starts, caught_up: Mutex::new(caught_up) }
    }

    /// Includes every line that was written before this call.
    pub fn starts(&self) -> Starts {
        let caught_up = self.caught_up.lock().unwrap();
        (&self.pipe).write_all(b"mark\n").unwrap();
        caught_up.recv().unwrap();
        self.starts.lock().unwrap().clone()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = (&self.pipe).write_all(b"end\n");
    }
}
