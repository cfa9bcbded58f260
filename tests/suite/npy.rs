//! NumPy's files. The tests write their own bytes, so that reading is not checked against the library's writing alone.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use ndarray::array;
use offload_array::prelude::*;
use offload_array::{DType, Error, Npy, Npz};
use zip::CompressionMethod;

use crate::process::Scratch;
use crate::samples::{Sample, assert_bits, assert_holds, assert_same, noise, upload};
use crate::support::{Outcome, assert_mentions, assert_refused, each_device};

fn file(version: u8, code: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let width = if version == 1 { 2 } else { 4 };
    let text = format!("{{'descr': {code}, 'fortran_order': {fortran}, 'shape': {shape}, }}");
    let len = (8 + width + text.len() + 1).next_multiple_of(64) - 8 - width;
    let text = format!("{text:0$}\n", len - 1);
    [b"\x93NUMPY", &[version, 0][..], &len.to_le_bytes()[..width], text.as_bytes(), data].concat()
}

fn doubles(values: [f64; 6], bytes: fn(f64) -> [u8; 8]) -> Vec<u8> {
    values.map(bytes).concat()
}

fn matrix() -> Vec<u8> {
    file(1, "'<f8'", "False", "(2, 3)", &doubles([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], f64::to_le_bytes))
}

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
fn every_version_order_and_byte_order_gives_the_same_matrix() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("matrix.npy");
        let (by_rows, by_columns) = ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
        for bytes in [
            matrix(),
            file(1, "'<f8'", "True", "(2, 3)", &doubles(by_columns, f64::to_le_bytes)),
            file(2, "'<f8'", "False", "(2, 3)", &doubles(by_rows, f64::to_le_bytes)),
            file(3, "'<f8'", "False", "(2, 3)", &doubles(by_rows, f64::to_le_bytes)),
            file(1, "'>f8'", "False", "(2, 3)", &doubles(by_rows, f64::to_be_bytes)),
        ] {
            fs::write(&path, bytes)?;
            assert_same(&stream.load_npy::<f64>(&path)?, &array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
        }
        fs::write(&path, file(1, "'>c16'", "False", "(3,)", &doubles(by_rows, f64::to_be_bytes)))?;
        assert_eq!(stream.load_npy::<Complex64>(&path)?.get([2])?, Complex64::new(5.0, 6.0));
        Ok(())
    });
}

fn round_trip<T: Sample>(stream: &Stream, path: &Path, code: &str) -> Outcome {
    let host = noise(&[3, 5], 1);
    upload::<T>(stream, &host)?.save_npy(path)?;
    let bytes = fs::read(path)?;
    assert_mentions(&String::from_utf8_lossy(&bytes), &["NUMPY", code, "False"]);
    assert_eq!((bytes.len() - 15 * size_of::<T>()) % 16, 0, "the elements are not aligned");
    assert_holds(&stream.load_npy::<T>(path)?, &host);
    Ok(())
}

#[test]
fn every_type_is_saved_under_numpys_code_and_loaded_again() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("saved.npy");
        macro_rules! check {
            ($($type:ty: $code:literal),*) => { $(round_trip::<$type>(stream, &path, $code)?;)* };
        }
        check!(bool: "|b1", i8: "|i1", i16: "<i2", i32: "<i4", i64: "<i8", u8: "|u1", u16: "<u2", u32: "<u4");
        check!(u64: "<u8", f32: "<f4", f64: "<f8", Complex32: "<c8", Complex64: "<c16");
        Ok(())
    });
}

#[test]
fn views_pending_work_and_degenerate_shapes_are_saved_by_index() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("saved.npy");
        let a = stream.array(&noise(&[4, 6], 1))?;
        for view in [a.t(), a.slice(s![..;-1, 1..;2]), &a * 2, a.slice(s![1, 1]), a.slice(s![..0, ..])] {
            view.save_npy(&path)?;
            assert_same(&stream.load_npy::<i64>(&path)?, &view.to_ndarray()?);
        }
        assert_refused(a.save_npy(scratch.0.join("absent/saved.npy")), &["absent"]);
        Ok(())
    });
}

#[test]
fn another_type_is_an_error_unless_a_cast_is_asked_for() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("matrix.npy");
        fs::write(&path, matrix())?;
        let npy = Npy::open(&path)?;
        assert_eq!((npy.dtype(), npy.shape()), (DType::F64, &[2, 3][..]));
        assert_refused(npy.load::<i64>(stream), &["matrix.npy", "f64", "i64"]);
        assert_bits(&npy.load_as::<u8>(stream)?, &[1, 2, 3, 4, 5, 6]);
        assert_eq!(npy.load::<f64>(stream)?.get([1, 2])?, 6.0);
        Ok(())
    });
}

#[test]
fn stored_bools_are_normalised() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("mask.npy");
        fs::write(&path, file(1, "'|b1'", "False", "(3,)", &[0, 2, 255]))?;
        assert_eq!(bytemuck::cast_slice::<bool, u8>(&stream.load_npy(&path)?.to_vec()?), [0, 1, 1]);
        Ok(())
    });
}

#[test]
fn a_malformed_file_is_an_error_that_names_it() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("bad.npy");
        assert_refused(stream.load_npy::<f64>(&path), &["bad.npy"]);
        let data = [0; 48];
        let mut files = vec![
            b"1, 2, 3\n4, 5, 6\n".to_vec(),
            b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(),
            file(9, "'<f8'", "False", "(2, 3)", &data),
            file(1, "'<f8'", "Maybe", "(2, 3)", &data),
            file(1, "'<f8'", "False", "(-2, 3)", &data),
            file(1, "'<f8'", "False", "(2.5,)", &data),
            file(1, "'<f8'", "False", "(1000000000000,)", &data),
            file(1, "'<f8'", "False", "(4294967296, 4294967296)", &data),
            file(1, "'<f8'", "False", &format!("({})", "1, ".repeat(33)), &data),
            file(1, "'<f8'", "False", &"(".repeat(2000), &data),
        ];
        let codes = ["''", "'<f2'", "'|O'", "'<U3'", "'<M8[s]'", "[('x', '<f8')]", "8"];
        files.extend(codes.map(|code| file(1, code, "False", "(2,)", &data)));
        files.extend((0..matrix().len()).map(|len| matrix()[..len].to_vec()));
        for bytes in files {
            fs::write(&path, &bytes)?;
            let result = Npy::open(&path).and_then(|npy| npy.load_as::<f64>(stream));
            assert!(matches!(&result, Err(Error::File { .. })), "{result:?} from {}", bytes.escape_ascii());
            assert_refused(result, &["bad.npy"]);
        }
        Ok(())
    });
}

#[test]
fn archives_are_read_stored_or_compressed() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("arrays.npz");
        let members = [("matrix.npy", matrix()), ("height.npy", file(1, "'<i2'", "False", "()", &[1, 2]))];
        for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
            write_archive(&path, method, &members)?;
            let npz = Npz::open(&path)?;
            assert_eq!(npz.names(), ["matrix", "height"]);
            assert_eq!(npz.array("height")?.load::<i16>(stream)?.item()?, 513);
            assert_bits(&stream.load_npz::<f64>(&path, "matrix")?, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
            assert_refused(npz.array("width"), &["width", "matrix, height"]);
        }
        Ok(())
    });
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
