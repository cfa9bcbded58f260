//! Reads kernels' names and parameters from PTX, which tells more than the driver does.

use crate::backend::{Passing, Slot};
use crate::dtype::DType;

/// The text without its comments.
pub(super) fn stripped(mut text: &str) -> String {
    let mut code = String::new();
    while let Some(start) = text.match_indices('/').map(|(at, _)| at).find(|&at| text[at + 1..].starts_with(['/', '*']))
    {
        let end = if text[start..].starts_with("//") { "\n" } else { "*/" };
        code.extend([&text[..start], "\n"]);
        text = text[start + 2..].split_once(end).map_or("", |(_, rest)| rest);
    }
    code + text
}

/// Each kernel's symbol and parameter list, in a text without comments.
pub(super) fn entries(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(".entry").skip(1).filter(|entry| entry.starts_with(char::is_whitespace)).map(|entry| {
        let entry = entry.trim_start();
        let (symbol, rest) = entry.split_at(entry.find(|c: char| c.is_whitespace() || "({;".contains(c)).unwrap_or(0));
        let list = rest.trim_start().strip_prefix('(').and_then(|list| list.split_once(')'));
        (symbol, list.map_or("", |(list, _)| list))
    })
}

pub(super) fn slots(list: &str) -> Vec<Slot> {
    list.split(',').filter(|declaration| declaration.contains(".param")).map(slot).collect()
}

/// Reads a declaration such as `.param .u64 .ptr .align 1 name` or `.param .align 8 .b8 name[16]`.
fn slot(declaration: &str) -> Slot {
    let kind_and_bits = |word: &str| {
        Some((word.chars().next().filter(char::is_ascii_alphabetic)?, word.get(1..)?.trim_end().parse::<usize>().ok()?))
    };
    let kind = declaration.split(['.', ' ', '\t', '\n']).skip_while(|word| *word != "param").find_map(kind_and_bits);
    let count = declaration.trim().strip_suffix(']').and_then(|rest| rest.rsplit_once('[')?.1.parse::<usize>().ok());
    let size = kind.map(|(_, bits)| (bits / 8).saturating_mul(count.unwrap_or(1)));
    let element = match kind.filter(|_| count.is_none()) {
        Some(('f', 32)) => Some(DType::F32),
        Some(('f', 64)) => Some(DType::F64),
        Some(('u' | 's', 32)) => Some(DType::I32),
        Some(('u' | 's', 64)) => Some(DType::I64),
        _ => None,
    };
    // A 64-bit integer, or a struct of that size, may be a pointer or not.
    let is_value = size != Some(8) || element == Some(DType::F64);
    let passing =
        if declaration.contains(".ptr") { Some(Passing::Pointer) } else { is_value.then_some(Passing::Value) };
    Slot { passing, size, element: element.filter(|_| passing != Some(Passing::Pointer)), declared: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_found_in_any_spacing_and_not_in_comments() {
        let text = stripped(
            "// .entry gone(.param .u32 a)\n.visible .entry\tfirst (\n.param .u64 .ptr .align 1 p, /* a, b */ \
             .param .f32 b2,\n.param .align 16 .b8 z[16], .param.u64 n)\n{ ret; }\n.entry bare { call f, (x); }",
        );
        let found: Vec<_> = entries(&text).map(|(symbol, list)| (symbol, slots(list))).collect();
        assert_eq!(
            found.iter().map(|(symbol, slots)| (*symbol, slots.len())).collect::<Vec<_>>(),
            [("first", 4), ("bare", 0)]
        );
        let facts: Vec<_> = found[0].1.iter().map(|slot| (slot.passing, slot.size, slot.element)).collect();
        let expected = [
            (Some(Passing::Pointer), Some(8), None),
            (Some(Passing::Value), Some(4), Some(DType::F32)),
            (Some(Passing::Value), Some(16), None),
            (None, Some(8), Some(DType::I64)),
        ];
        assert_eq!(facts, expected);
    }
}
