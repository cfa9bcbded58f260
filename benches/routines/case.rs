//! The name of a case, which says all about it.

use crate::common::Outcome;

/// Shrinking leaves a length at least so long.
const SHORT: usize = 16;

pub struct Case {
    pub call: String,
    pub element: String,
    pub shape: Vec<usize>,
    /// An axis, a second shape or a share, as the call needs.
    pub detail: String,
    shrink: usize,
}

fn lengths(text: &str, shrink: usize) -> Outcome<Vec<usize>> {
    text.split('x').map(|len| Ok(len.parse().map(|len: usize| (len / shrink.isqrt()).max(len.min(SHORT)))?)).collect()
}

impl Case {
    pub fn parse(name: &str, shrink: usize) -> Outcome<Self> {
        let [call, element, shape, detail] = name.split('/').collect::<Vec<_>>()[..] else {
            return Err(format!("`{name}` is not spelt call/element/shape/detail").into());
        };
        Ok(Self {
            call: call.into(),
            element: element.into(),
            shape: lengths(shape, shrink)?,
            detail: detail.into(),
            shrink,
        })
    }

    /// The detail as a shape.
    pub fn lengths(&self) -> Outcome<Vec<usize>> {
        lengths(&self.detail, self.shrink)
    }
}
