//! What the command line prints. Results go to standard output, and everything else to standard error.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};

/// Standard output was closed, as by `| head`. It needs no message.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ReaderGone;

pub fn write_out(bytes: &[u8]) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        outcome => Ok(outcome?),
    }
}

/// Prints a line of results.
macro_rules! say {
    ($($words:tt)*) => {
        $crate::cli::terminal::write_out(format!("{}\n", format_args!($($words)*)).as_bytes())?
    };
}
pub(super) use say;

pub fn warn(message: impl Display) {
    let lines: Vec<String> = message.to_string().lines().map(inert).collect();
    let _ = writeln!(io::stderr(), "gridmoot: {}", lines.join("\n"));
}

pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    say!("{}", serde_json::to_string_pretty(value)?);
    Ok(())
}

/// Keeps a name or a message from moving the cursor or recolouring the terminal.
pub fn inert(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// Aligned columns with no borders, so that `grep` and `awk` work on them.
pub fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if let Some(header) = header {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| inert(&cell))));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    say!("{}", table.trim_fmt());
    Ok(())
}

/// Bars are drawn only on a terminal, and vanish when they are dropped.
pub fn byte_bar(action: &'static str, total: u64) -> ProgressBar {
    bar("{prefix} {wide_bar} {binary_bytes}/{binary_total_bytes} {binary_bytes_per_sec}", total)
        .with_prefix(action)
}

pub fn element_bar(total: u64) -> ProgressBar {
    let bar = bar("{spinner} {bar:30} {pos}/{len} {elapsed} {wide_msg}", total);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

fn bar(template: &str, total: u64) -> ProgressBar {
    ProgressBar::new(total)
        .with_style(ProgressStyle::with_template(template).expect("the templates are fixed"))
}
