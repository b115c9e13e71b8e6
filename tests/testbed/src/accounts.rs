//! Accounts of a test's own, with the sudoers rule of the manual. They need root, and go with the test.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

use crate::{Bed, Ran};

/// The user database takes one writer at a time.
static DATABASE: Mutex<()> = Mutex::new(());

pub struct Accounts {
    pub names: Vec<String>,
    rule: PathBuf,
}

impl Accounts {
    /// With no homes. The account `daemon` may run the helper as each.
    pub fn make(bed: &Bed, count: usize) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = |_| format!("moot{}n{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let (names, _turn): (Vec<String>, _) = ((0..count).map(name).collect(), DATABASE.lock());
        for name in &names {
            Ran::of(Command::new("/usr/sbin/useradd").args([
                "--no-create-home",
                "--home-dir",
                "/nonexistent",
                name,
            ]))
            .ok();
        }
        let rule = PathBuf::from("/etc/sudoers.d").join(&names[0]);
        let text = format!(
            "daemon ALL=({}) NOPASSWD: {} as-account *\n",
            names.join(", "),
            bed.path("gridmoot").display()
        );
        fs::write(&rule, text).unwrap();
        Self { names, rule }
    }

    pub fn withdraw_rule(&self) {
        fs::write(&self.rule, "").unwrap();
    }
}

impl Drop for Accounts {
    fn drop(&mut self) {
        let _turn = DATABASE.lock();
        let _ = fs::remove_file(&self.rule);
        for name in &self.names {
            let clear = r#"pkill -KILL -U "$0"; find /tmp /var/tmp /dev/shm -maxdepth 1 -user "$0" -exec rm -rf {} +; /usr/sbin/userdel --force "$0""#;
            Ran::of(Command::new("sh").args(["-c", clear, name]));
        }
    }
}
