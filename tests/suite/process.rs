//! Temporary folders, and tests that rerun themselves in a new process.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use crate::support::Outcome;

const CHILD: &str = "OFFLOAD_TEST_CHILD";

/// An empty folder, removed when dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> Outcome<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("offload-array-test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let path = env::temp_dir().join(name);
        fs::create_dir(&path)?;
        Ok(Self(path))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Whether this process was started by [`rerun`].
pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// A command that runs one test of this binary, by its full name.
pub fn rerun(test: &str) -> Outcome<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["--exact", test, "--include-ignored"]).env(CHILD, "1").stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

#[track_caller]
pub fn assert_passes(child: Child) {
    let output = child.wait_with_output().unwrap();
    let (report, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && report.contains(" 1 passed"), "{}\n{report}\n{errors}", output.status);
}

/// Runs `body` in a process of its own. `test` is the full name of the calling test.
pub fn isolated(test: &str, body: impl FnOnce()) {
    if is_child() { body() } else { assert_passes(rerun(test).unwrap().spawn().unwrap()) }
}
