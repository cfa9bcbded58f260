//! Reads and writes the header of a `.npy` file.
//! Invariant: a header that was read describes an array that can exist.

use std::io::{self, Read, Write};

use super::invalid;
use crate::dtype::DType;
use crate::layout::{Layout, c_order, checked_len};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit. The header of a plain array of 32 axes is under 1000 bytes.
const MAX_TEXT_BYTES: u64 = 10_000;
/// The elements start at a multiple of this.
const ALIGNMENT: usize = 64;

/// NumPy's code for each type, without the byte order.
const CODES: [(DType, &str); 14] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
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
    /// Reads a header, and returns it with its length in bytes. A refusal of the stored type names the `wanted` one.
    pub fn read(reader: &mut dyn Read, wanted: Option<DType>) -> io::Result<(Self, u64)> {
        let (text, bytes) = read_text(reader)?;
        let mut rest = Cursor(&text);
        let (code, fortran, shape) = rest.dictionary().ok_or_else(|| {
            let place: String = rest.0.trim().chars().take(24).collect();
            invalid(format!("its header is malformed at {place:?}"))
        })?;
        let (dtype, big_endian) = element_type(code).map_err(|held| {
            let wanted = wanted.map_or_else(|| "a supported type".into(), |wanted| wanted.to_string());
            let known = CODES.map(|(_, code)| code).join(", ");
            invalid(format!("it holds {held}, not {wanted}; only these of NumPy's types are loaded: {known}"))
        })?;
        checked_len("load", &shape, dtype).map_err(|error| invalid(error.to_string()))?;
        Ok((Self { dtype, shape, fortran, big_endian }, bytes))
    }

    pub fn write(&self, writer: &mut dyn Write) -> io::Result<()> {
        let (_, code) =
            CODES.iter().find(|(dtype, _)| *dtype == self.dtype).expect("every type that is saved has a code");
        let byte_order = match (self.dtype.size(), self.big_endian) {
            (1, _) => '|',
            (_, true) => '>',
            (_, false) => '<',
        };
        write_text(writer, &format!("{byte_order}{code}"), self.fortran, &self.shape)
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

/// In version 1.0, which holds any shape of ours.
fn write_text(writer: &mut dyn Write, code: &str, fortran: bool, shape: &[usize]) -> io::Result<()> {
    let fortran = if fortran { "True" } else { "False" };
    let shape: String = shape.iter().map(|len| format!("{len}, ")).collect();
    let text = format!("{{'descr': '{code}', 'fortran_order': {fortran}, 'shape': ({shape}), }}");
    let start = MAGIC.len() + 4;
    let len = (start + text.len() + 1).next_multiple_of(ALIGNMENT) - start;
    let text = format!("{text:0$}\n", len - 1);
    writer.write_all(&[MAGIC, &[1, 0], &(len as u16).to_le_bytes(), text.as_bytes()].concat())
}

/// Writes the whole file of a 0-d array of ASCII text.
pub(super) fn write_word(writer: &mut dyn Write, word: &str) -> io::Result<()> {
    write_text(writer, &format!("|S{}", word.len()), false, &[])?;
    writer.write_all(word.as_bytes())
}

/// Reads the start of such a file's text. NumPy stores a character in one byte or in four, and pads with zeros.
pub(super) fn read_word(reader: &mut dyn Read) -> io::Result<String> {
    let (text, mut bytes) = (read_text(reader)?.0, Vec::new());
    if !matches!(Cursor(&text).dictionary(), Some((Some(code), ..)) if code.contains(['S', 'U'])) {
        return Err(invalid("it holds no text"));
    }
    reader.take(ALIGNMENT as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).replace('\0', ""))
}

/// The type of a code and whether it is big-endian, or else words for it. `None` stands for a list of fields.
fn element_type(code: Option<&str>) -> Result<(DType, bool), String> {
    let code = code.ok_or("records")?;
    let name = code.strip_prefix(['<', '>', '|', '=']).unwrap_or(code);
    match CODES.iter().find(|(_, known)| *known == name) {
        Some(&(dtype, _)) => Ok((dtype, code.starts_with('>'))),
        None if name.starts_with('O') => Err("pickled Python objects".into()),
        None => Err(format!("{code:?}")),
    }
}

/// The text of a header, and the whole header's length in bytes.
fn read_text(reader: &mut dyn Read) -> io::Result<(String, u64)> {
    let mut take = |count: u64| {
        let mut bytes = Vec::new();
        reader.take(count).read_to_end(&mut bytes).map(|_| bytes)
    };
    let start = take(8)?;
    let width = match start.strip_prefix(MAGIC) {
        Some([1, 0]) => 2,
        Some([2 | 3, 0]) => 4,
        Some([major, minor]) => {
            return Err(invalid(format!("its format version is {major}.{minor}; 1.0 to 3.0 are supported")));
        }
        _ if start.starts_with(b"PK") => return Err(invalid("it is an archive, not a .npy file; open it as .npz")),
        _ => return Err(invalid("it is not a .npy file")),
    };
    let mut take_all = |count: u64| match take(count)? {
        bytes if bytes.len() as u64 == count => Ok(bytes),
        _ => Err(invalid("it is truncated inside its header")),
    };
    let text_bytes = take_all(width)?.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    if text_bytes > MAX_TEXT_BYTES {
        return Err(invalid(format!("its header claims {text_bytes} bytes; the limit is {MAX_TEXT_BYTES}")));
    }
    Ok((String::from_utf8_lossy(&take_all(text_bytes)?).into(), 8 + width + text_bytes))
}

/// The unread part of a header, which is a Python dictionary of three keys.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn skip(&mut self, token: &str) -> Option<()> {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest)
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.skip(quote).is_some())?;
        let (string, rest) = self.0.split_once(quote)?;
        self.0 = rest;
        Some(string)
    }

    /// Calls `item` for each of some items between two brackets, with commas between or after them.
    fn list(&mut self, [open, close]: [&str; 2], mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.skip(open)?;
        while self.skip(close).is_none() {
            item(self)?;
            if self.skip(",").is_none() {
                return self.skip(close);
            }
        }
        Some(())
    }

    fn shape(&mut self) -> Option<Vec<usize>> {
        let mut shape = Vec::new();
        self.list(["(", ")"], |own| {
            let text = own.0.trim_start();
            let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
            shape.push(digits.parse().ok()?);
            // Under Python 2, NumPy wrote some lengths as `3L`.
            own.0 = rest.strip_prefix('L').unwrap_or(rest);
            Some(())
        })?;
        Some(shape)
    }

    /// The type's code, whether the order is Fortran's, and the shape. A list of fields ends the reading with no code.
    fn dictionary(&mut self) -> Option<(Option<&'a str>, bool, Vec<usize>)> {
        let (mut code, mut fortran, mut shape, mut has_fields) = (None, None, None, false);
        let read = self.list(["{", "}"], |own| {
            let key = own.string()?;
            own.skip(":")?;
            match key {
                "descr" => {
                    has_fields = own.0.trim_start().starts_with('[');
                    code = Some(own.string()?);
                }
                "fortran_order" => {
                    fortran = Some(own.skip("True").map(|()| true).or_else(|| own.skip("False").map(|()| false))?);
                }
                "shape" => shape = Some(own.shape()?),
                _ => return None,
            }
            Some(())
        });
        if has_fields {
            return Some((None, false, Vec::new()));
        }
        read.filter(|()| self.0.trim().is_empty()).and(Some((Some(code?), fortran?, shape?)))
    }
}
