//! The forms of sbatch's values.

use crate::{
    job::{
        Pattern, Piece, Signal,
        amounts::{self, MIB},
    },
    units::clock_seconds,
};

/// Linux's names for signals 1 to 31.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT \
                       STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

/// Rounded up to minutes, as Slurm keeps it. Zero is no limit.
pub fn seconds(text: &str) -> Result<u64, String> {
    if ["-1", "infinite", "unlimited"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Ok(0);
    }
    let seconds = match text {
        _ if text.ends_with('-') => clock_seconds(&format!("{text}0")),
        _ if text.contains([':', '-']) => clock_seconds(text),
        minutes => clock_seconds(&format!("{minutes}:0")),
    };
    seconds.map(|seconds| seconds.next_multiple_of(60)).ok_or(format!(
        "{text:?} is not a time to sbatch: write MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS:MINUTES:SECONDS"
    ))
}

/// Rounded up to mebibytes, as Slurm keeps it.
pub fn bytes(text: &str) -> Result<u64, String> {
    amounts::bytes(text, MIB).map(|bytes| bytes.next_multiple_of(MIB))
}

/// The least and the most of `N` or `MIN-MAX`.
pub fn node_range(text: &str) -> Result<(u64, u64), String> {
    let number = |text: &str| match text.strip_suffix(['k', 'K']) {
        Some(thousands) => amounts::count(thousands).map(|count| count * 1024),
        None => amounts::count(text),
    };
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let (least, most) = (if least.is_empty() { 1 } else { number(least)? }, number(most)?);
    if least > most {
        return Err(format!("the range {text} runs backwards"));
    }
    Ok((least.max(1), most.max(1)))
}

/// The model and the number of `[MODEL:]NUMBER` or `MODEL`.
pub fn gpus(text: &str) -> Result<(Option<&str>, u64), String> {
    match (text.rsplit_once(':'), amounts::count(text)) {
        (Some((model, number)), _) => Ok((Some(model), amounts::count(number)?)),
        (None, Ok(number)) => Ok((None, number)),
        (None, Err(_)) if text.starts_with(char::is_alphanumeric) => Ok((Some(text), 1)),
        (None, Err(fault)) => Err(fault),
    }
}

/// `[{R|B}:]SIGNAL[@SECONDS]`.
pub fn signal(text: &str) -> Result<Signal, String> {
    let upper = text.to_uppercase();
    let (flags, rest) = upper.rsplit_once(':').unwrap_or(("", &upper));
    let (name, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let named = (1..).zip(SIGNALS.split(' ')).find(|(_, known)| *known == name.trim_start_matches("SIG"));
    let number =
        named.map(|(number, _)| number).or(name.parse().ok().filter(|number| (1..=64).contains(number)));
    match (number, seconds.parse()) {
        (Some(number), Ok(seconds_before)) => {
            Ok(Signal { number, seconds_before, to_script: flags.contains('B') })
        }
        _ => Err(format!("{text:?} is not a signal and a time: write USR1@60 or B:TERM@300")),
    }
}

pub fn file_pattern(text: &str) -> Pattern {
    if text.eq_ignore_ascii_case("none") {
        return "/dev/null".into();
    }
    // A backslash that survives the splitting into words turns the marks off.
    if text.contains('\\') {
        return text.replace('\\', "").as_str().into();
    }
    let (mut pattern, mut rest) = (Pattern::default(), text);
    while let Some((before, after)) = rest.split_once('%') {
        pattern.push(Piece::Text(before.to_owned()));
        let from_letter = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let width = after[..after.len() - from_letter.len()]
            .parse()
            .unwrap_or(0u8)
            .min(gridmoot_protocol::pattern::WIDTH_MAX);
        let piece = match from_letter.chars().next() {
            Some('A') => Some(Piece::JobId),
            Some('j' | 'J') => Some(Piece::ElementId),
            Some('a') => Some(Piece::Index(width)),
            Some('x') => Some(Piece::JobName),
            Some('u') => Some(Piece::User),
            Some('N') => Some(Piece::Host),
            // The script itself is task 0 on node 0 of the step called batch.
            Some('n' | 't') => Some(Piece::Text("0".repeat(width.max(1).into()))),
            Some('s') => Some(Piece::Text("batch".to_owned())),
            Some('%') => Some(Piece::Text("%".to_owned())),
            _ => None,
        };
        rest = if piece.is_some() { &from_letter[1..] } else { after };
        pattern.push(piece.unwrap_or(Piece::Text("%".to_owned())));
    }
    pattern.push(Piece::Text(rest.to_owned()));
    pattern
}
