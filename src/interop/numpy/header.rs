//! Reads and writes the header of a `.npy` file.
//! Invariant: a header that was read describes an array that can exist.

use std::io::{self, Read, Write};

use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};

use super::invalid;
use crate::dtype::DType;
use crate::layout::{Layout, c_order, checked_len};

/// NumPy's own limit. The header of a plain array of 32 axes is under 1000 bytes.
const MAX_TEXT_BYTES: u64 = 10_000;

/// NumPy's code for each type, without the byte order.
const CODES: [(DType, &str); 13] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::Complex32, "c8"),
    (DType::Complex64, "c16"),
];

#[derive(Debug)]
pub(super) struct Header {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub fortran: bool,
    pub big_endian: bool,
}

impl Header {
    /// Reads a header, and returns it with its length in bytes.
    pub fn read(reader: &mut dyn Read) -> io::Result<(Self, u64)> {
        let bytes = read_bounded(reader)?;
        let header = NpyHeader::from_reader(&bytes[..]).map_err(|error| {
            // A syntax error goes on to quote the header over several lines.
            invalid(format!("its header is malformed: {}", error.to_string().lines().next().unwrap_or_default()))
        })?;
        let npyz::DType::Plain(code) = header.dtype() else {
            return Err(not_plain());
        };
        let name = code.to_string();
        let Some(&(dtype, _)) = CODES.iter().find(|(_, known)| *known == &name[1..]) else {
            let known = CODES.map(|(_, code)| code).join(", ");
            return Err(invalid(format!("its type `{name}` is not supported; these are: {known}")));
        };
        let shape: Vec<usize> = header.shape().iter().map(|&len| len.try_into().unwrap_or(usize::MAX)).collect();
        checked_len("load", &shape, dtype).map_err(|error| invalid(error.to_string()))?;
        let (fortran, big_endian) = (header.order() == Order::Fortran, code.endianness() == Endianness::Big);
        Ok((Self { dtype, shape, fortran, big_endian }, bytes.len() as u64))
    }

    pub fn write(&self, writer: &mut dyn Write) -> io::Result<()> {
        let (_, code) = CODES.iter().find(|(dtype, _)| *dtype == self.dtype).expect("every type has a code");
        let byte_order = match (self.dtype.size(), self.big_endian) {
            (1, _) => '|',
            (_, true) => '>',
            (_, false) => '<',
        };
        let code = format!("{byte_order}{code}").parse().map_err(io::Error::other)?;
        let shape: Vec<u64> = self.shape.iter().map(|&len| len as u64).collect();
        WriteOptions::new_header_only()
            .dtype(npyz::DType::Plain(code))
            .shape(&shape)
            .order(if self.fortran { Order::Fortran } else { Order::C })
            .writer(writer)
            .write_header_only()
            .map(drop)
    }

    /// The size of the elements that follow the header.
    pub fn data_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    pub fn layout(&self) -> Layout {
        let mut order = c_order(self.shape.len());
        if self.fortran {
            order.reverse();
        }
        Layout::dense_in(&self.shape, &order)
    }
}

fn not_plain() -> io::Error {
    invalid("its header does not describe a plain array; structured types are not supported")
}

/// The bytes of a header, from the magic string on, if they are safe to give to `npyz`.
fn read_bounded(reader: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(8).read_to_end(&mut bytes)?;
    let width = match bytes[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', major, minor] => match (major, minor) {
            (1, 0) => 2,
            (2 | 3, 0) => 4,
            _ => return Err(invalid(format!("its format version is {major}.{minor}; 1.0 to 3.0 are supported"))),
        },
        [b'P', b'K', ..] => return Err(invalid("it is an archive, not a .npy file; open it as .npz")),
        _ => return Err(invalid("it is not a .npy file")),
    };
    let text_bytes = append(reader, &mut bytes, width)?.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    if text_bytes > MAX_TEXT_BYTES {
        return Err(invalid(format!("its header claims {text_bytes} bytes; the limit is {MAX_TEXT_BYTES}")));
    }
    check_text(&String::from_utf8_lossy(append(reader, &mut bytes, text_bytes)?))?;
    Ok(bytes)
}

/// Reads `count` more bytes of a header, and returns them.
fn append<'a>(reader: &mut dyn Read, bytes: &'a mut Vec<u8>, count: u64) -> io::Result<&'a [u8]> {
    let start = bytes.len();
    if reader.take(count).read_to_end(bytes)? as u64 != count {
        return Err(invalid("it is truncated inside its header"));
    }
    Ok(&bytes[start..])
}

/// Refuses what `npyz` cannot take: its parser needs time exponential in the depth of brackets, and it multiplies the
/// lengths unchecked.
fn check_text(text: &str) -> io::Result<()> {
    // The dictionary, the shape, and one to spare for a type such as `<M8[s]`, which gets a better message later.
    if text.matches(['{', '(', '[']).count() > 3 {
        return Err(not_plain());
    }
    let words = text.split(|c: char| !(c.is_ascii_alphanumeric() || "_+-".contains(c)));
    let mut len = 1_u64;
    for number in words.filter(|word| word.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c))) {
        if !number.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(invalid(format!("its header is malformed: `{number}` is not a length")));
        }
        let product = number.parse::<u64>().ok().and_then(|number| len.checked_mul(number.max(1)));
        len = product.ok_or_else(|| invalid("the number of elements in its shape overflows 64 bits"))?;
    }
    Ok(())
}
