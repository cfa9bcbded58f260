//! NumPy's files. The tests write their own bytes, so that reading is not checked against the library's writing alone.

use std::fs;
use std::path::Path;

use ndarray::array;
use offload_array::prelude::*;
use offload_array::{DType, Error, Npy};

use crate::process::Scratch;
use crate::samples::{Sample, assert_bits, assert_holds, assert_same, noise, upload};
use crate::support::{Outcome, assert_mentions, assert_refused, each_device, in_f64, lacks};

pub fn file(version: u8, code: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let width = if version == 1 { 2 } else { 4 };
    let text = format!("{{'descr': {code}, 'fortran_order': {fortran}, 'shape': {shape}, }}");
    let len = (8 + width + text.len() + 1).next_multiple_of(64) - 8 - width;
    let text = format!("{text:0$}\n", len - 1);
    [b"\x93NUMPY", &[version, 0][..], &len.to_le_bytes()[..width], text.as_bytes(), data].concat()
}

fn doubles(values: [f64; 6], bytes: fn(f64) -> [u8; 8]) -> Vec<u8> {
    values.map(bytes).concat()
}

pub fn matrix() -> Vec<u8> {
    file(1, "'<f8'", "False", "(2, 3)", &doubles([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], f64::to_le_bytes))
}

#[test]
fn every_version_order_and_byte_order_gives_the_same_matrix() {
    each_device(in_f64(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("matrix.npy");
        let (by_rows, by_columns) = ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
        for bytes in [
            matrix(),
            file(1, "'<f8'", "True", "(2, 3)", &doubles(by_columns, f64::to_le_bytes)),
            file(2, "'<f8'", "False", "(2, 3)", &doubles(by_rows, f64::to_le_bytes)),
            file(3, "'<f8'", "False", "(2, 3)", &doubles(by_rows, f64::to_le_bytes)),
            file(1, "\"<f8\"", "False", "(2L, 3L)", &doubles(by_rows, f64::to_le_bytes)),
            file(1, "'>f8'", "False", "(2, 3)", &doubles(by_rows, f64::to_be_bytes)),
        ] {
            fs::write(&path, bytes)?;
            assert_same(&stream.load_npy::<f64>(&path)?, &array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
        }
        fs::write(&path, file(1, "'>c16'", "False", "(3,)", &doubles(by_rows, f64::to_be_bytes)))?;
        assert_eq!(stream.load_npy::<Complex64>(&path)?.get([2])?, Complex64::new(5.0, 6.0));
        Ok(())
    }));
}

fn round_trip<T: Sample>(stream: &Stream, path: &Path, code: &str) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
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
        assert!(lacks::<f64>(stream) || npy.load::<f64>(stream)?.get([1, 2])? == 6.0);
        for (code, held) in [("'<f16'", "<f16"), ("'|O'", "pickled"), ("[('x', '<f8')]", "records")] {
            fs::write(&path, file(1, code, "False", "(2,)", &[0; 16]))?;
            assert_refused(stream.load_npy::<f32>(&path), &[held, "not f32"]);
        }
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
        let codes = ["''", "'<f16'", "'|O'", "'<U3'", "'<M8[s]'", "[('x', '<f8')]", "8"];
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

#[cfg(unix)]
#[test]
fn a_save_replaces_a_file_whole_and_keeps_its_link_and_mode() {
    use std::io::Read;
    use std::os::unix::fs::{PermissionsExt, symlink};

    each_device(|stream| {
        let scratch = Scratch::new()?;
        let (path, link) = (scratch.0.join("old.npy"), scratch.0.join("link.npy"));
        fs::write(&path, matrix())?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640))?;
        symlink(&path, &link)?;
        let (mut reader, x) = (fs::File::open(&path)?, stream.array(&[1, 2, 3])?);
        assert_refused(x.select(Axis(0), &[3]).save_npy(&link), &["out of range"]);
        assert_eq!(fs::read(&path)?, matrix());
        x.save_npy(&link)?;
        assert_bits(&stream.load_npy(&path)?, &[1, 2, 3]);
        let mut seen = Vec::new();
        reader.read_to_end(&mut seen)?;
        assert_eq!(seen, matrix(), "a reader of the old file saw it change");
        assert!(link.is_symlink());
        assert_eq!(fs::metadata(&path)?.permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(&scratch.0)?.count(), 2);
        Ok(())
    });
}

#[test]
fn half_floats_load_and_those_that_numpy_lacks_are_not_saved() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("halves.npy");
        fs::write(&path, file(1, "'>f2'", "False", "(2,)", &[0x3c, 0x00, 0xc1, 0x00]))?;
        let wide = Npy::open(&path)?.load_as::<f32>(stream)?;
        assert_bits(&wide, &[1.0, -2.5]);
        assert_refused(wide.cast::<offload_array::bf16>().save_npy(&path), &["bf16", "`f32`"]);
        assert_eq!(stream.load_npy::<offload_array::f16>(&path)?.len(), 2);
        Ok(())
    });
}
