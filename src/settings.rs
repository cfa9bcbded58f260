//! The environment's variables that choose among a few values.
//! Letter case and outer spaces do not matter, and a blank variable is unset. One that means nothing is ignored, with a
//! warning.

use std::io::Write;

use parking_lot::Mutex;

/// Prints a line on stderr, which may be closed.
pub(crate) fn warn(line: &str) {
    let _ = std::io::stderr().write_all(format!("offload: {line}\n").as_bytes());
}

fn text(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

/// `expected` tells people what `parse` takes.
fn parsed<T>(name: &'static str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    static WARNED: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let text = text(name)?;
    let (value, mut warned) = (parse(&text.to_lowercase()), WARNED.lock());
    if value.is_none() && !warned.contains(&name) {
        warned.push(name);
        warn(&format!("{name}={text:?} is ignored; it takes {expected}"));
    }
    value
}

fn truth(word: &str) -> Option<bool> {
    match word {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Whether something that is on by default has been left on.
pub(crate) fn is_on(name: &'static str) -> bool {
    parsed(name, "0 or 1", truth).unwrap_or(true)
}

/// Whether small kernels share launches.
pub(crate) fn merges() -> bool {
    is_on("OFFLOAD_MERGE")
}

/// The name of the device that the user has chosen.
pub(crate) fn device() -> Option<String> {
    text("OFFLOAD_DEVICE")
}

pub(crate) fn debug_level() -> u8 {
    parsed("OFFLOAD_DEBUG", "a level from 0 to 3", |word| word.parse().ok().or(truth(word).map(u8::from))).unwrap_or(0)
}

/// The CPU device's threads, if the user has chosen their number.
pub(crate) fn threads() -> Option<usize> {
    let count = |word: &str| word.parse().ok().filter(|&count| count > 0);
    // rayon's variable is not ours to warn of.
    parsed("OFFLOAD_THREADS", "a number from 1 up", count).or_else(|| count(&text("RAYON_NUM_THREADS")?))
}
