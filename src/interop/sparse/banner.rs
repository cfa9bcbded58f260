//! The first line of a Matrix Market file, which tells how to read the rest.

use std::fmt;

use num_complex::Complex64;

use super::Field;

/// Which entries a file leaves out, since they follow from those across the diagonal.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

impl Symmetry {
    /// The value across the diagonal.
    pub fn mirrored(self, value: Complex64) -> Complex64 {
        match self {
            Self::General | Self::Symmetric => value,
            Self::Skew => -value,
            Self::Hermitian => value.conj(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Banner {
    /// Whether it lists all elements, column by column, and so no places.
    pub is_dense: bool,
    pub field: Field,
    pub symmetry: Symmetry,
}

// The first word for each is the standard's.
const FORMATS: &[(&str, bool)] = &[("coordinate", false), ("array", true)];
const FIELDS: &[(&str, Field)] = &[
    ("real", Field::Real),
    ("complex", Field::Complex),
    ("integer", Field::Integer),
    ("pattern", Field::Pattern),
    ("double", Field::Real),
    ("unsigned-integer", Field::Integer),
];
const SYMMETRIES: &[(&str, Symmetry)] = &[
    ("general", Symmetry::General),
    ("symmetric", Symmetry::Symmetric),
    ("skew-symmetric", Symmetry::Skew),
    ("hermitian", Symmetry::Hermitian),
];

fn meaning<V: Copy>(word: Option<&str>, known: &[(&str, V)]) -> Result<V, String> {
    known.iter().find(|own| word.is_some_and(|word| word.eq_ignore_ascii_case(own.0))).map(|own| own.1).ok_or_else(
        || {
            let (found, known) = (word.map_or("nothing".into(), quoted), Vec::from_iter(known.iter().map(|own| own.0)));
            format!("the banner has {found} in place of one of: {}", known.join(", "))
        },
    )
}

fn word<V: PartialEq>(meaning: V, known: &[(&'static str, V)]) -> &'static str {
    known.iter().find(|own| own.1 == meaning).expect("each has a word").0
}

/// The start of some text from a file, for a message.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(40)))
}

impl Banner {
    pub fn parse(line: &str) -> Result<Self, String> {
        let mut words = line.trim_start().trim_start_matches('%').split_whitespace();
        if !words.next().is_some_and(|word| word.eq_ignore_ascii_case("MatrixMarket")) {
            return Err(format!(
                "{} is no `%%MatrixMarket` banner; the file must be that format's UTF-8 text, unpacked, or SciPy's .npz",
                quoted(line.trim())
            ));
        }
        meaning(words.next(), &[("matrix", ())])?;
        let (is_dense, field) = (meaning(words.next(), FORMATS)?, meaning(words.next(), FIELDS)?);
        let symmetry = meaning(words.next(), SYMMETRIES)?;
        match words.next() {
            Some(word) => Err(format!("the banner goes on with {}", quoted(word))),
            None if is_dense && field == Field::Pattern => Err("an array cannot be a pattern".into()),
            None => Ok(Self { is_dense, field, symmetry }),
        }
    }
}

impl fmt::Display for Banner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (format, field) = (word(self.is_dense, FORMATS), word(self.field, FIELDS));
        write!(f, "%%MatrixMarket matrix {format} {field} {}", word(self.symmetry, SYMMETRIES))
    }
}
