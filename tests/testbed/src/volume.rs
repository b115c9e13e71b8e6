//! A small ext4 file system of a test's own, which can fill up or lose power. It needs root.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::PathBuf,
    process::Command,
};

use crate::{Ran, await_that, kill_processes_naming};

pub struct Volume {
    image: PathBuf,
    point: PathBuf,
}

impl Volume {
    pub fn at(point: PathBuf, mebibytes: u64) -> Self {
        let volume = Self { image: point.with_extension("image"), point };
        fs::create_dir_all(&volume.point).unwrap();
        File::create(&volume.image).unwrap().set_len(mebibytes << 20).unwrap();
        let options = ["-q", "-m0", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0"];
        Ran::of(Command::new("/sbin/mkfs.ext4").args(options).arg(&volume.image)).ok();
        volume.mount();
        volume
    }

    /// The journal is committed only when somebody asks, so that luck covers no missing sync.
    fn mount(&self) {
        Ran::of(Command::new("mount").args(["-oloop,commit=600"]).arg(&self.image).arg(&self.point)).ok();
    }

    /// Lazily, because other tests' mount namespaces may hold a copy of the mount.
    fn unmount(&self) -> Ran {
        Ran::of(Command::new("umount").arg("--lazy").arg(&self.point))
    }

    /// Kills what runs from it, and keeps only what had reached the device.
    pub fn cut_power(&self) {
        kill_processes_naming(&self.point.join(""));
        let (copy, stamp) =
            (self.point.with_extension("copy"), || self.image.metadata().unwrap().modified().unwrap());
        await_that("the image to stay still while it is copied", || {
            let before = stamp();
            Ran::of(Command::new("cp").arg("--sparse=always").arg(&self.image).arg(&copy)).ok();
            stamp() == before
        });
        self.unmount().ok();
        fs::rename(copy, &self.image).unwrap();
        self.mount();
    }

    /// Takes every free block.
    pub fn fill(&self) {
        let mut filler = File::options().create(true).append(true).open(self.point.join("filler")).unwrap();
        for size in [1 << 20, 4096] {
            let refusal = std::iter::repeat_with(|| filler.write_all(&vec![1; size])).find_map(Result::err);
            assert_eq!(refusal.unwrap().kind(), ErrorKind::StorageFull);
        }
    }

    pub fn free(&self) {
        fs::remove_file(self.point.join("filler")).unwrap();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        self.unmount();
    }
}
