//! The archives of SciPy's `save_npz`: the name of a format, a shape, and that format's arrays.

use std::path::Path;

use ndarray::Axis;
use num_complex::Complex64;

use crate::array::{Inexact, OffloadArray};
use crate::error::{Error, Result};
use crate::interop::file_error;
use crate::interop::numpy::{Npz, NpzWriter};
use crate::ops::Csr;
use crate::stream::{Device, Stream};

pub(super) fn load<T: Inexact>(stream: &Stream, path: &Path) -> Result<Csr<T>> {
    let (archive, refuse) = (Npz::open(path)?, |reason| Err(file_error(path, reason)));
    let format = archive.word("format")?;
    if !["csr", "csc", "coo"].contains(&&*format) {
        return refuse(format!("its format is {format:?}, not csr, csc or coo; save the matrix's `tocsr()`"));
    }
    let integers = |name: &str, axes: usize| -> Result<OffloadArray<i64>> {
        match archive.member(name)? {
            array if array.dtype().is_integer() && array.shape().len() == axes => array.load_as(stream),
            array => {
                Err(file_error(path, format!("array `{name}` holds {} in shape {:?}", array.dtype(), array.shape())))
            }
        }
    };
    let lengths = integers("shape", 1)?.to_vec()?;
    let [rows @ 0..=i64::MAX, columns @ 0..=i64::MAX] = lengths[..] else {
        return refuse(format!("its shape is {lengths:?}, which is no matrix's"));
    };
    let (shape, data) = ([rows as usize, columns as usize], archive.member("data")?);
    if data.dtype().is_complex() && !T::DTYPE.is_complex() {
        return refuse(format!("it holds complex numbers, not {}", T::DTYPE));
    }
    let values = data.load_as::<T>(stream)?;
    if data.dtype().real().size() > T::DTYPE.real().size() && values.is_infinite().any().item()? {
        let stored = data.load_as::<Complex64>(&Device::cpu().new_stream()?)?;
        if (stored.is_finite() & stored.cast::<T>().is_infinite()).any().item()? {
            return refuse(format!("it has a value that is too large for {}", T::DTYPE));
        }
    }
    let triplets = |shape, rows: OffloadArray<i64>, columns: OffloadArray<i64>| {
        if rows.shape() != values.shape() || columns.shape() != values.shape() {
            return refuse(format!(
                "it has {} rows and {} columns for {} values",
                rows.len(),
                columns.len(),
                values.len()
            ));
        }
        Csr::from_triplets(shape, rows, columns, &values)
    };
    let matrix = match &*format {
        "csr" => Csr::from_parts(shape, integers("indptr", 1)?, integers("indices", 1)?, &values),
        "csc" => Csr::from_columns(shape, &integers("indptr", 1)?, &integers("indices", 1)?, &values),
        _ if archive.names().iter().any(|name| name == "row") => {
            triplets(shape, integers("row", 1)?, integers("col", 1)?)
        }
        _ => match <[_; 2]>::try_from(integers("coords", 2)?.axis_iter(Axis(0)).take(3).collect::<Vec<_>>()) {
            Ok([rows, columns]) => triplets(shape, rows, columns),
            Err(_) => refuse("array `coords` must have two rows".into()),
        },
    };
    matrix.map_err(|error| match error {
        Error::Argument { .. } | Error::OutOfRange { .. } | Error::ShapeMismatch { .. } => file_error(path, error),
        other => other,
    })
}

pub(super) fn save<T: Inexact>(matrix: &Csr<T>, path: &Path) -> Result<()> {
    let (shape, stream) = (matrix.shape(), matrix.stream());
    let archive = NpzWriter::create(path)?.compressed().with_word("format", "csr")?;
    let archive = archive.with_array("shape", &stream.array(&shape.map(|len| len as i64))?)?;
    let mut archive = archive.with_array("_is_array", &stream.full((), true)?)?.with_array("data", &matrix.values())?;
    let is_narrow = i32::try_from(matrix.nnz().max(shape[0]).max(shape[1])).is_ok();
    for (name, array) in [("indptr", matrix.starts()), ("indices", matrix.indices())] {
        archive =
            if is_narrow { archive.with_array(name, &array.cast::<i32>()) } else { archive.with_array(name, &array) }?;
    }
    archive.finish()
}
