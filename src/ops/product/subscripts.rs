//! Reads the subscripts of `einsum`, and checks them against the operands' shapes.

use crate::error::{Error, Result};

/// A letter is its own code. The axes of `...` count from 0, starting at the last.
pub(super) type Label = u8;

/// The label of each axis, and the length of each label.
pub(super) struct Subscripts {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    pub lens: [usize; 128],
}

/// The letters of one operand or of the result, and after how many of them `...` stands.
struct Term {
    letters: Vec<Label>,
    ellipsis: Option<usize>,
}

impl Term {
    fn parse(text: &str) -> Result<Self, String> {
        let (before, after) = text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
        let letters = [before, after.unwrap_or_default()].concat();
        match letters.chars().find(|letter| !letter.is_ascii_alphabetic()) {
            Some('.') => Err(format!("`{text}` has a dot outside its one `...`")),
            Some(other) => Err(format!("`{other}` is not a letter from a to z or from A to Z")),
            None => Ok(Self { letters: letters.into_bytes(), ellipsis: after.map(|_| before.len()) }),
        }
    }

    /// With so many axes for `...`.
    fn labels(&self, dotted: usize) -> Vec<Label> {
        let (before, after) = self.letters.split_at(self.ellipsis.unwrap_or(0));
        before.iter().copied().chain((0..dotted as Label).rev()).chain(after.iter().copied()).collect()
    }
}

fn name(label: Label) -> String {
    if label.is_ascii_alphabetic() { format!("`{}`", label as char) } else { "an axis of `...`".into() }
}

impl Subscripts {
    pub fn parse(text: &str, shapes: &[&[usize]]) -> Result<Self> {
        Self::read(&text.replace(char::is_whitespace, ""), shapes)
            .map_err(|reason| Error::argument("apply `einsum`", format!("in `{}`, {reason}", text.escape_debug())))
    }

    fn read(text: &str, shapes: &[&[usize]]) -> Result<Self, String> {
        let (inputs, output) = text.split_once("->").map_or((text, None), |(inputs, output)| (inputs, Some(output)));
        let terms = inputs.split(',').map(Term::parse).collect::<Result<Vec<_>, _>>()?;
        if terms.len() != shapes.len() {
            return Err(format!("there are subscripts for {} operands, but {} are given", terms.len(), shapes.len()));
        }
        let (mut inputs, mut lens, mut dotted) = (Vec::new(), [1; 128], 0);
        for ((number, term), shape) in (1..).zip(&terms).zip(shapes) {
            let Some(spare) =
                shape.len().checked_sub(term.letters.len()).filter(|&spare| spare == 0 || term.ellipsis.is_some())
            else {
                return Err(format!("operand {number} has {} subscripts, but shape {shape:?}", term.letters.len()));
            };
            let labels = term.labels(spare);
            for (axis, (&label, &len)) in labels.iter().zip(*shape).enumerate() {
                let known = &mut lens[usize::from(label)];
                if (0..axis).any(|earlier| labels[earlier] == label && shape[earlier] != len) {
                    return Err(format!(
                        "{} repeats on axes of different lengths in operand {number}, of shape {shape:?}",
                        name(label)
                    ));
                } else if *known == 1 {
                    *known = len;
                } else if len != 1 && len != *known {
                    return Err(format!(
                        "{} has length {len} in operand {number}, but {known} in an earlier one",
                        name(label)
                    ));
                }
            }
            dotted = dotted.max(spare);
            inputs.push(labels);
        }
        let uses = |letter: &Label| inputs.iter().flatten().filter(|&own| own == letter).count();
        let implicit =
            || Term { letters: (b'A'..=b'z').filter(|letter| uses(letter) == 1).collect(), ellipsis: Some(0) };
        let output = output.map_or_else(|| Ok(implicit()), Term::parse)?;
        for (place, letter) in output.letters.iter().enumerate() {
            if uses(letter) == 0 {
                return Err(format!("the result has {}, but no operand has", name(*letter)));
            } else if output.letters[..place].contains(letter) {
                return Err(format!("the result has {} twice", name(*letter)));
            }
        }
        if dotted > 0 && output.ellipsis.is_none() {
            return Err(format!("`...` stands for {dotted} axes, so the result needs it too"));
        }
        Ok(Self { output: output.labels(dotted), inputs, lens })
    }
}
