//! NumPy's archives, and an exchange of files with NumPy itself.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use offload_array::prelude::*;
use offload_array::{DType, Element, Npy, Npz, NpzWriter};
use zip::CompressionMethod;

use crate::npy::{file, matrix};
use crate::process::Scratch;
use crate::samples::assert_bits;
use crate::support::{Outcome, assert_refused, each_device, in_f64};

fn write_archive(path: &Path, method: CompressionMethod, members: &[(&str, Vec<u8>)]) -> Outcome {
    let mut archive = zip::ZipWriter::new(File::create(path)?);
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default().compression_method(method))?;
        archive.write_all(bytes)?;
    }
    archive.finish()?;
    Ok(())
}

#[test]
fn archives_are_read_stored_or_compressed() {
    each_device(in_f64(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("arrays.npz");
        let members = [("matrix.npy", matrix()), ("height.npy", file(1, "'<i2'", "False", "()", &[1, 2]))];
        for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
            write_archive(&path, method, &members)?;
            let npz = Npz::open(&path)?;
            assert_eq!(npz.names(), ["matrix", "height"]);
            assert_eq!(npz.member("height")?.load::<i16>(stream)?.item()?, 513);
            assert_bits(&stream.load_npz::<f64>(&path, "matrix")?, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
            assert_refused(npz.member("width"), &["width", "matrix, height"]);
        }
        Ok(())
    }));
}

#[test]
fn a_damaged_archive_is_an_error_and_never_wrong_numbers() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("bad.npz");
        let load = || stream.load_npz::<f64>(&path, "matrix");
        write_archive(&path, CompressionMethod::Deflated, &[("matrix.npy", matrix()[..140].to_vec())])?;
        assert_refused(load(), &["bad.npz", "truncated"]);
        for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
            write_archive(&path, method, &[("matrix.npy", matrix())])?;
            let sound = fs::read(&path)?;
            fs::write(&path, &sound[..sound.len() / 2])?;
            assert_refused(load(), &["bad.npz"]);
            for at in 0..sound.len() {
                let mut damaged = sound.clone();
                damaged[at] ^= 0x11;
                fs::write(&path, damaged)?;
                // Some bytes, such as the date, do not matter.
                if let Ok(loaded) = load() {
                    assert_eq!(loaded.to_vec()?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], "byte {at} of {method:?}");
                }
            }
        }
        Ok(())
    });
}

#[test]
fn an_archive_appears_whole_or_not_at_all() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let (path, x) = (scratch.0.join("saved.npz"), stream.array(&[7_u16; 5000])?);
        fs::write(&path, "old")?;
        let begun = || NpzWriter::create(&path)?.with_array("x", &x);
        drop(begun()?);
        assert_refused(begun()?.with_array("x", &x), &["\"x\"", "taken"]);
        for name in ["", "../x", "a\\b", "a\0", &"n".repeat(252)] {
            assert_refused(begun()?.with_array(name, &x), &["251 bytes"]);
        }
        assert_refused(begun()?.with_array("y", &x.select(Axis(0), &[5000])), &["out of range"]);
        assert_eq!((fs::read(&path)?, fs::read_dir(&scratch.0)?.count()), (b"old".into(), 1));

        begun()?.compressed().with_array("größe", &x.cast::<i64>())?.finish()?;
        assert_eq!(Npz::open(&path)?.names(), ["x", "größe"]);
        assert!((10_000..12_000).contains(&fs::metadata(&path)?.len()), "only the second array is compressed");
        assert_bits(&stream.load_npz(&path, "x")?, &[7_u16; 5000]);
        assert_bits(&stream.load_npz(&path, "größe")?, &[7_i64; 5000]);
        Ok(())
    });
}

/// Adds 1 to an array, or inverts a mask, and saves the result both alone and in an archive.
fn answer(stream: &Stream, npy: &Npy, (folder, name): (&Path, &str), archive: NpzWriter) -> Outcome<NpzWriter> {
    fn save<T: Element>(array: OffloadArray<T>, (folder, name): (&Path, &str), to: NpzWriter) -> Outcome<NpzWriter> {
        array.save_npy(folder.join(format!("{name}.npy")))?;
        Ok(to.with_array(name, &array)?)
    }
    macro_rules! numbers {
        ($($type:ty),*) => {$(
            if npy.dtype() == <$type>::DTYPE {
                return save(npy.load::<$type>(stream)? + stream.ones::<$type>(())?, (folder, name), archive);
            }
        )*};
    }
    numbers!(i8, i16, i32, i64, u8, u16, u32, u64, offload_array::f16, f32, f64, Complex32, Complex64);
    assert_eq!(npy.dtype(), DType::Bool);
    save(!npy.load::<bool>(stream)?, (folder, name), archive)
}

#[test]
#[ignore = "needs python3 with NumPy"]
fn numpy_and_the_library_read_each_others_files() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let (folder, answers) = (&scratch.0, scratch.0.join("answers"));
        let numpy = |step: &str| -> Outcome {
            let status =
                Command::new("python3").args(["-c", include_str!("npz.py"), step]).current_dir(folder).status()?;
            if status.success() { Ok(()) } else { Err(format!("NumPy failed to {step}").into()) }
        };
        numpy("write")?;
        fs::create_dir(&answers)?;
        for (kind, compresses) in [("plain", false), ("compressed", true)] {
            let theirs = Npz::open(folder.join(format!("{kind}.npz")))?;
            let ours = NpzWriter::create(answers.join(format!("{kind}.npz")))?;
            let mut ours = if compresses { ours.compressed() } else { ours };
            for name in theirs.names() {
                ours = answer(stream, &theirs.member(name)?, (&answers, name), ours)?;
                for version in 1..=3 {
                    let name = format!("{name}.{version}");
                    ours = answer(stream, &Npy::open(folder.join(format!("{name}.npy")))?, (&answers, &name), ours)?;
                }
            }
            ours.finish()?;
        }
        assert_refused(Npy::open(folder.join("objects.npy")), &["pickled"]);
        numpy("check")
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_and_prints_nothing() -> crate::support::Outcome {
    use crate::process::{is_child, rerun};
    if !is_child() {
        let output = rerun("npz::a_full_disk_is_an_error_and_prints_nothing")?.output()?;
        assert!(String::from_utf8(output.stdout)?.contains(" 1 passed"));
        assert_eq!(String::from_utf8(output.stderr)?, "");
        return Ok(());
    }
    let (x, create) = (Device::cpu().new_stream()?.arange(0, 9999, 1)?, || NpzWriter::create("/dev/full"));
    for writer in [create()?, create()?.compressed()] {
        assert_refused(writer.with_array("x", &x), &["/dev/full", "No space left"]);
    }
    assert_refused(create()?.finish(), &["No space left"]);
    drop(create()?);
    Ok(())
}

#[test]
fn an_archive_is_replaced_while_it_is_open() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("saved.npz");
        NpzWriter::create(&path)?.with_array("x", &stream.array(&[1, 2])?)?.finish()?;
        let old = Npz::open(&path)?;
        NpzWriter::create(&path)?.with_array("x", &(old.member("x")?.load::<i32>(stream)? * 2))?.finish()?;
        assert_bits(&stream.load_npz(&path, "x")?, &[2, 4]);
        assert_bits(&old.member("x")?.load(stream)?, &[1, 2]);
        Ok(())
    });
}
