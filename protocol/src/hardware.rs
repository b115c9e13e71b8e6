//! What holds for every machine of a share, or what a job asks to hold.

use std::{collections::BTreeSet, fmt};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// What is unstated is unknown of a share, and of no matter to a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hardware {
    pub arch: Option<String>,
    pub gpu_vendor: Option<String>,
    pub gpu_model: Option<String>,
    /// Of each GPU.
    pub gpu_memory_bytes: Option<u64>,
    pub scratch_bytes: Option<u64>,
    /// Words on which sites have agreed, such as `avx512`. In lower case.
    pub features: BTreeSet<String>,
}

/// One way in which a share's hardware is not what a job asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    what: &'static str,
    has: Option<String>,
    asked: String,
}

impl Hardware {
    pub fn meets(&self, wanted: &Hardware) -> Result<(), Shortfall> {
        // A model is often written with its vendor, as in `nvidia_a100`.
        let gpu = Vec::from_iter([&self.gpu_vendor, &self.gpu_model].into_iter().flatten().cloned());
        let gpu = (!gpu.is_empty()).then(|| gpu.join(" "));
        let is_same = |has: &str, asked: &str| has.eq_ignore_ascii_case(asked);
        check_name("architecture", &self.arch, &wanted.arch, is_same)?;
        check_name("GPU vendor", &gpu, &wanted.gpu_vendor, has_words)?;
        check_name("GPU model", &gpu, &wanted.gpu_model, has_words)?;
        check_size("GPU memory", self.gpu_memory_bytes, wanted.gpu_memory_bytes)?;
        check_size("scratch space", self.scratch_bytes, wanted.scratch_bytes)?;
        wanted.features.difference(&self.features).next().map_or(Ok(()), |feature| {
            let has = Vec::from_iter(self.features.iter().cloned()).join(", ");
            let has = (!has.is_empty()).then_some(has);
            Err(Shortfall { what: "features", has, asked: feature.clone() })
        })
    }

    pub fn without_gpus(self) -> Self {
        Self { gpu_vendor: None, gpu_model: None, gpu_memory_bytes: None, ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.arch, &self.gpu_vendor, &self.gpu_model].into_iter().flatten().chain(&self.features)
    }
}

/// The one spelling of an architecture that has several.
pub fn architecture(name: &str) -> String {
    match name.trim().to_lowercase().as_str() {
        "amd64" | "x86-64" | "x64" => "x86_64".to_owned(),
        "arm64" => "aarch64".to_owned(),
        other => other.to_owned(),
    }
}

/// `a100` is in `NVIDIA A100-SXM4-80GB`, and `a10` is not.
fn has_words(has: &str, asked: &str) -> bool {
    words(asked).is_subset(&words(has))
}

pub(crate) fn words(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

fn check_name(
    what: &'static str,
    has: &Option<String>,
    asked: &Option<String>,
    meets: impl Fn(&str, &str) -> bool,
) -> Result<(), Shortfall> {
    match asked {
        Some(asked) if !has.as_ref().is_some_and(|has| meets(has, asked)) => {
            Err(Shortfall { what, has: has.clone(), asked: asked.clone() })
        }
        _ => Ok(()),
    }
}

fn check_size(what: &'static str, has: Option<u64>, asked: Option<u64>) -> Result<(), Shortfall> {
    let size = |bytes| ByteSize(bytes).to_string();
    match asked {
        Some(bytes) if has < asked => Err(Shortfall { what, has: has.map(size), asked: size(bytes) }),
        _ => Ok(()),
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, has, asked } = self;
        match has {
            Some(has) => write!(f, "has {what} {has} and the job needs {asked}"),
            None => write!(f, "states no {what} for all its machines, and the job needs {asked}"),
        }
    }
}
