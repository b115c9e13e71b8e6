//! Which GPUs a job may use.

use std::{collections::BTreeMap, fs::File, path::PathBuf};

use anyhow::{Context, ensure};

const VISIBLE_DEVICES: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];

#[derive(Default)]
pub(crate) struct Gpus {
    pub variables: BTreeMap<String, String>,
    pub devices: Vec<PathBuf>,
    /// Released when the runner ends, however it ends.
    _locks: Vec<File>,
}

impl Gpus {
    /// Takes the first free ones in `locks`, or if there are none, those that the batch system chose.
    pub fn take(wanted: u64, locks: &[PathBuf]) -> anyhow::Result<Self> {
        if wanted == 0 {
            return Ok(Self::default());
        }
        let mut taken = Vec::new();
        for (number, path) in locks.iter().enumerate() {
            let file = File::create(path).with_context(|| format!("cannot open {}", path.display()))?;
            if (taken.len() as u64) < wanted && file.try_lock().is_ok() {
                taken.push((number.to_string(), file));
            }
        }
        ensure!(locks.is_empty() || taken.len() as u64 == wanted, "its GPUs are still in use");
        let (numbers, held): (Vec<String>, Vec<File>) = taken.into_iter().unzip();
        let visible =
            |name: &str| if locks.is_empty() { std::env::var(name).ok() } else { Some(numbers.join(",")) };
        let variables =
            VISIBLE_DEVICES.iter().filter_map(|name| Some((name.to_string(), visible(name)?))).collect();
        let devices = ["/dev/nvidia*", "/dev/kfd", "/dev/dri"]
            .into_iter()
            .filter_map(|pattern| glob::glob(pattern).ok());
        Ok(Self { variables, devices: devices.flatten().flatten().collect(), _locks: held })
    }
}
