//! Compiled kernels on disk. Each test reruns itself in new processes, which share one folder.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Child;

use offload_array::prelude::*;

use crate::process::{Scratch, assert_passes, is_child, rerun};
use crate::samples::assert_bits;
use crate::support::{Outcome, device_names, each_device};

/// Two kernels, run on one device with one cache.
struct Program {
    test: &'static str,
    device: String,
    folder: PathBuf,
}

impl Program {
    fn start(&self) -> Outcome<Child> {
        let mut command = rerun(&format!("disk_cache::{}", self.test))?;
        Ok(command.env("OFFLOAD_TEST_DEVICES", &self.device).env("OFFLOAD_CACHE_DIR", &self.folder).spawn()?)
    }

    fn run(&self) -> Outcome {
        self.start().map(assert_passes)
    }

    /// The number of files that a run leaves.
    fn kernels(&self) -> usize {
        if self.device.starts_with("cpu") { 0 } else { 2 }
    }

    /// Each file with its inode, which changes when the file is replaced.
    fn files(&self) -> Outcome<BTreeMap<PathBuf, u64>> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten();
        entries.map(|entry| Ok(entry.and_then(|entry| Ok((entry.path(), entry.metadata()?.ino())))?)).collect()
    }
}

fn each_program(test: &'static str, check: impl Fn(&Program) -> Outcome) -> Outcome {
    if is_child() {
        // Root would write to a read-only folder. Without the right to override modes, it cannot.
        #[cfg(target_os = "linux")]
        {
            const VERSION_3: u32 = 0x2008_0522;
            let (mut header, none) = ([VERSION_3, 0], [0_u32; 6]);
            // SAFETY: both arrays have the layout of that version.
            unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), none.as_ptr()) };
        }
        each_device(|stream: &Stream| {
            let x = stream.array(&[1.0_f32, 4.0, 9.0])?;
            assert_bits(&(&x * 2.0 + 1.0), &[3.0, 9.0, 19.0]);
            assert_bits(&x.sqrt().cast::<u8>(), &[1, 2, 3]);
            assert_eq!(stream.device().stats().compiles, 2, "a kernel from the cache counts too");
            Ok(())
        });
        return Ok(());
    }
    device_names().into_iter().try_for_each(|device| {
        let scratch = Scratch::new()?;
        check(&Program { test, device, folder: scratch.0.join("not/yet/there") })
    })
}

#[test]
fn a_second_run_takes_every_kernel_from_the_cache() -> Outcome {
    each_program("a_second_run_takes_every_kernel_from_the_cache", |program| {
        program.run()?;
        let first = program.files()?;
        assert_eq!(first.len(), program.kernels());
        program.run()?;
        assert_eq!(program.files()?, first);
        Ok(())
    })
}

#[test]
fn eight_processes_fill_one_cache() -> Outcome {
    each_program("eight_processes_fill_one_cache", |program| {
        let children = (0..8).map(|_| program.start()).collect::<Outcome<Vec<_>>>()?;
        children.into_iter().for_each(assert_passes);
        assert_eq!(program.files()?.len(), program.kernels());
        program.run()
    })
}

fn damage_and_rerun(program: &Program, damage: fn(&mut Vec<u8>)) -> Outcome {
    let damage_file = |path: &Path| -> Outcome<Vec<u8>> {
        let mut bytes = fs::read(path)?;
        damage(&mut bytes);
        fs::write(path, &bytes)?;
        Ok(bytes)
    };
    let files = program.files()?;
    let damaged = files.keys().map(|path| damage_file(path)).collect::<Outcome<Vec<_>>>()?;
    program.run()?;
    for (path, damaged) in files.keys().zip(damaged) {
        assert!(fs::read(path)? != damaged, "{} was not rebuilt", path.display());
    }
    Ok(())
}

#[test]
fn a_damaged_file_is_rebuilt() -> Outcome {
    each_program("a_damaged_file_is_rebuilt", |program| {
        program.run()?;
        damage_and_rerun(program, |bytes| bytes.truncate(bytes.len() / 2))?;
        damage_and_rerun(program, Vec::clear)?;
        damage_and_rerun(program, |bytes| *bytes.iter_mut().nth_back(100).unwrap() ^= 1)
    })
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_a_compile() -> Outcome {
    each_program("a_cache_that_cannot_be_written_costs_only_a_compile", |program| {
        fs::create_dir_all(program.folder.parent().unwrap())?;
        fs::write(&program.folder, "a file in the folder's place")?;
        program.run()?;
        assert_eq!(fs::read_to_string(&program.folder)?, "a file in the folder's place");
        Ok(())
    })
}

#[test]
fn the_cache_is_private_to_its_user_and_may_be_read_only() -> Outcome {
    each_program("the_cache_is_private_to_its_user_and_may_be_read_only", |program| {
        program.run()?;
        let files = program.files()?;
        let Some(first) = files.keys().next() else {
            assert_eq!(program.kernels(), 0);
            return Ok(());
        };
        for path in files.keys().chain([&program.folder]) {
            assert_eq!(fs::metadata(path)?.mode() & 0o077, 0, "others may use {}", path.display());
        }
        // Only root can give a file away.
        if std::os::unix::fs::chown(first, Some(54_321), None).is_ok() {
            fs::set_permissions(first, fs::Permissions::from_mode(0o644))?;
            program.run()?;
            assert_ne!(fs::metadata(first)?.uid(), 54_321, "another user's kernel was used");
        }
        fs::remove_file(first)?;
        fs::set_permissions(&program.folder, fs::Permissions::from_mode(0o500))?;
        program.run()?;
        assert!(!first.exists());
        Ok(fs::set_permissions(&program.folder, fs::Permissions::from_mode(0o700))?)
    })
}
