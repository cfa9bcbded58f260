//! Reads Matrix Market text.
//! Invariant: memory grows with the lines that have been read, and never on the header's word.

use std::io::{self, BufRead, Read};

use num_complex::Complex64;

use super::Field;
use super::banner::{Banner, Symmetry, quoted};
use crate::dtype::DType;
use crate::interop::invalid;
use crate::ops::MAX_SPARSE_LEN;

/// The standard allows 1024.
const MAX_LINE_BYTES: usize = 1 << 20;

/// The entries of a file, with those that it leaves to its symmetry. They count from 0.
#[derive(Default)]
pub(super) struct Entries {
    pub shape: [usize; 2],
    pub rows: Vec<u32>,
    pub columns: Vec<u32>,
    real: Vec<f64>,
    /// Empty unless the file is complex.
    imaginary: Vec<f64>,
}

impl Entries {
    pub fn values(&self) -> impl Iterator<Item = Complex64> {
        let imaginary = self.imaginary.iter().chain(std::iter::repeat(&0.0));
        self.real.iter().zip(imaginary).map(|(&re, &im)| Complex64::new(re, im))
    }

    fn push(&mut self, [row, column]: [usize; 2], value: Complex64, field: Field) {
        self.rows.push(row as u32);
        self.columns.push(column as u32);
        self.real.push(value.re);
        self.imaginary.extend((field == Field::Complex).then_some(value.im));
    }
}

struct Lines<'a> {
    reader: &'a mut dyn BufRead,
    line: Vec<u8>,
    /// Of that line, from 1.
    number: usize,
}

impl Lines<'_> {
    /// Parses the next line that is not blank, or a comment if those are skipped. An error gets the line's number.
    fn next<R>(
        &mut self,
        skips_comments: bool,
        parse: impl FnOnce(&str) -> Result<R, String>,
    ) -> io::Result<Option<R>> {
        loop {
            self.line.clear();
            if self.reader.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            let at_line = |reason| invalid(format!("line {}: {reason}", self.number));
            if self.line.len() > MAX_LINE_BYTES {
                return Err(at_line(format!("it has more than {MAX_LINE_BYTES} bytes; lines must end in a line feed")));
            }
            let text = String::from_utf8_lossy(&self.line);
            let text = text.trim_start_matches('\u{feff}').trim();
            if !(text.is_empty() || skips_comments && text.starts_with('%')) {
                return parse(text).map(Some).map_err(at_line);
            }
        }
    }
}

/// The words of a line, up to any comment. There must be one for each name.
fn words<'a>(line: &'a str, names: &[&str]) -> Result<[&'a str; 4], String> {
    let (mut words, mut count) = ([""; 4], 0);
    for word in line.split_ascii_whitespace().take_while(|word| !word.starts_with('%')) {
        words[count.min(3)] = word;
        count += 1;
    }
    if count != names.len() {
        return Err(format!("{} must have {} numbers: {}", quoted(line), names.len(), names.join(", ")));
    }
    Ok(words)
}

fn count(word: &str, name: &str) -> Result<usize, String> {
    word.parse().map_err(|_| format!("{} is not a count of {name}", quoted(word)))
}

/// The file counts from 1.
fn index(word: &str, name: &str, len: usize) -> Result<usize, String> {
    let index = word.parse().ok().filter(|index| (1..=len).contains(index));
    index.map(|index| index - 1).ok_or_else(|| format!("the {name} is {}, and must be from 1 to {len}", quoted(word)))
}

/// Fortran writes `1.5D+02`, and `1.5+102` where the exponent has three digits.
fn fortran_number(word: &str) -> Option<f64> {
    let signed =
        || word.rfind(['+', '-']).map(|at| word.split_at(at)).filter(|own| own.0.contains('.') && own.1.len() == 4);
    let (digits, exponent) = word.split_once(['d', 'D', 'q', 'Q']).or_else(signed)?;
    format!("{digits}e{exponent}").parse().ok()
}

fn number(word: &str, field: Field, dtype: DType) -> Result<f64, String> {
    let value = word.parse().ok().or_else(|| fortran_number(word));
    let value: f64 = value.ok_or_else(|| format!("{} is not a number", quoted(word)))?;
    let is_infinite = if dtype.real() == DType::F32 { (value as f32).is_infinite() } else { value.is_infinite() };
    if is_infinite && word.contains(|c: char| c.is_ascii_digit()) {
        return Err(format!("{} is too large for {dtype}", quoted(word)));
    } else if field == Field::Integer && value.fract() != 0.0 {
        return Err(format!("{} is not the integer that the banner promises", quoted(word)));
    }
    Ok(value)
}

/// The shape, and the number of lines to come. Each of those takes at least two of the file's `bytes`.
fn sizes(line: &str, banner: Banner, bytes: Option<u64>) -> Result<([usize; 2], usize), String> {
    let names = &["rows", "columns", "entries"][..if banner.is_dense { 2 } else { 3 }];
    let words = words(line, names)?;
    let shape @ [rows, columns] = [count(words[0], names[0])?, count(words[1], names[1])?];
    if rows.max(columns) > MAX_SPARSE_LEN {
        return Err(format!("the shape is {shape:?}, and the limit of each length is {MAX_SPARSE_LEN}"));
    } else if banner.symmetry != Symmetry::General && rows != columns {
        return Err(format!("the shape is {shape:?}, and the banner's symmetry needs a square one"));
    }
    let lines = match banner.symmetry {
        _ if !banner.is_dense => count(words[2], names[2])?,
        Symmetry::General => rows * columns,
        Symmetry::Skew => rows * rows.saturating_sub(1) / 2,
        _ => rows * (rows + 1) / 2,
    };
    match bytes.filter(|&bytes| lines as u64 > bytes / 2) {
        Some(bytes) => Err(format!("it promises {lines} entries, more than a file of {bytes} bytes can hold")),
        None => Ok((shape, lines)),
    }
}

/// Reads a file of so many bytes, if that is known, for a matrix of `dtype`.
pub(super) fn entries(reader: &mut dyn BufRead, bytes: Option<u64>, dtype: DType) -> io::Result<Entries> {
    let mut lines = Lines { reader, line: Vec::new(), number: 0 };
    let banner = lines.next(false, |line| match Banner::parse(line)? {
        Banner { field: Field::Complex, .. } if !dtype.is_complex() => {
            Err(format!("it holds complex numbers, not {dtype}"))
        }
        banner => Ok(banner),
    })?;
    let banner @ Banner { is_dense, field, symmetry } = banner.ok_or_else(|| invalid("it is empty"))?;
    let ended = |lines: &Lines<'_>, rest: String| invalid(format!("it ends at line {}, {rest}", lines.number));
    let (shape, promised) =
        lines.next(true, |line| sizes(line, banner, bytes))?.ok_or_else(|| ended(&lines, "before its sizes".into()))?;
    let header = lines.number;

    let parts: &[&str] = match field {
        Field::Pattern => &[],
        Field::Complex => &["real part", "imaginary part"],
        Field::Real | Field::Integer => &["value"],
    };
    let names = [if is_dense { &[] } else { &["row", "column"][..] }, parts].concat();
    let top = |column| if symmetry == Symmetry::General { 0 } else { column + usize::from(symmetry == Symmetry::Skew) };
    let mut places = (0..shape[1]).flat_map(|column| (top(column)..shape[0]).map(move |row| [row, column]));
    let (mut entries, mut sides) = (Entries { shape, ..Entries::default() }, Sides::default());
    for done in 0..promised {
        let entry = lines.next(true, |line| {
            let words = words(line, &names)?;
            let place = if is_dense {
                places.next().expect("each line has one")
            } else {
                [index(words[0], "row", shape[0])?, index(words[1], "column", shape[1])?]
            };
            let mut value = [1.0, 0.0];
            for (part, word) in value.iter_mut().zip(&words[names.len() - parts.len()..names.len()]) {
                *part = number(word, field, dtype)?;
            }
            let value = Complex64::new(value[0], value[1]);
            check_diagonal(symmetry, place, value).map(|()| (place, value))
        })?;
        let (place @ [row, column], value) =
            entry.ok_or_else(|| ended(&lines, format!("after {done} of the {promised} entries of line {header}")))?;
        if is_dense && value == Complex64::ZERO {
            continue;
        }
        entries.push(place, value, field);
        if symmetry != Symmetry::General && row != column {
            sides.note(place, lines.number);
            entries.push([column, row], symmetry.mirrored(value), field);
        }
    }
    lines.next(true, |_| Err::<(), _>(format!("line {header} promises only {promised} entries")))?;
    sides.check().map(|()| entries)
}

fn check_diagonal(symmetry: Symmetry, [row, column]: [usize; 2], value: Complex64) -> Result<(), String> {
    match symmetry {
        Symmetry::Skew if row == column && value != Complex64::ZERO => {
            Err("a skew matrix has 0 on its diagonal".into())
        }
        // A product may have left its rounding there.
        Symmetry::Hermitian if row == column && value.im.abs() > 1e-6 * value.re.abs() => {
            Err("a Hermitian matrix has a real diagonal".into())
        }
        _ => Ok(()),
    }
}

/// The entries below and above the diagonal, with their lines. The standard asks for the first, and files have either or a mix.
/// One that lists a pair on both sides would get it twice.
#[derive(Default)]
struct Sides([Vec<([u32; 2], usize)>; 2]);

impl Sides {
    fn note(&mut self, [row, column]: [usize; 2], line: usize) {
        self.0[usize::from(row < column)].push(([row.max(column) as u32, row.min(column) as u32], line));
    }

    fn check(mut self) -> io::Result<()> {
        self.0.sort_by_key(Vec::len);
        let [mut few, many] = self.0;
        few.sort_unstable();
        let twin =
            |(place, line): &(_, usize)| Some([few[few.binary_search_by_key(place, |own| own.0).ok()?].1, *line]);
        let Some([a, b]) = many.iter().find_map(twin) else { return Ok(()) };
        let (earlier, line) = (a.min(b), a.max(b));
        Err(invalid(format!(
            "line {line}: it mirrors line {earlier}; a file that lists both triangles must say `general`"
        )))
    }
}
