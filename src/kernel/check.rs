//! Compares a launch's arguments with what the driver can tell about a kernel's parameters.

use super::argument::Bound;
use crate::backend::{Backend, Passing, Profile, Slot, Specs};
use crate::dtype::DType;

/// Gives the local memory of each group, or why the kernel cannot take the arguments.
pub(super) fn check(
    profile: &Profile,
    bound: &[Bound<'_>],
    shared_bytes: usize,
    specs: &Specs,
) -> Result<usize, String> {
    if let Some(slots) = &profile.slots {
        if slots.len() != bound.len() {
            return Err(format!("it takes {} arguments, and got {}", slots.len(), bound.len()));
        }
        if let Some(at) = slots.iter().zip(bound).position(|(slot, argument)| !fits(slot, argument)) {
            let (wanted, given) = (parameter(&slots[at]), argument(&bound[at]));
            return Err(format!("argument {} of {} is {wanted}, got {given}", at + 1, profile.name));
        }
    }
    let mut bytes = profile.local_bytes.saturating_add(shared_bytes);
    for argument in bound {
        match *argument {
            Bound::Local(_) if specs.backend != Backend::OpenCl => {
                return Err("only OpenCL takes `LocalBytes` arguments; use `Launch::local_bytes`".into());
            }
            Bound::Local(0) => return Err("a `LocalBytes` argument has no bytes".into()),
            Bound::Local(more) => bytes = bytes.saturating_add(more),
            _ => (),
        }
    }
    if bytes > specs.local_bytes {
        return Err(format!("it asks for {bytes} bytes of local memory; {} allows {}", specs.name, specs.local_bytes));
    }
    Ok(bytes)
}

/// Signs may differ, as they may in C, and a complex number is a pair of reals, and a half float may be taken as its bits.
fn is_alike(declared: DType, given: DType) -> bool {
    (declared.is_float(), declared.size()) == (given.real().is_float() && !given.is_half(), given.real().size())
}

fn fits(slot: &Slot, argument: &Bound<'_>) -> bool {
    let has_type = || slot.element.zip(argument.dtype()).is_none_or(|(declared, given)| is_alike(declared, given));
    match (argument, slot.passing) {
        (Bound::Local(_), passing) => matches!(passing, None | Some(Passing::Local)),
        (Bound::Scalar(scalar), None | Some(Passing::Value)) => {
            slot.size.is_none_or(|size| size == scalar.dtype.size()) && has_type()
        }
        (Bound::Scalar(_), _) => false,
        (_, Some(Passing::Pointer)) => has_type(),
        (_, passing) => passing.is_none(),
    }
}

fn parameter(slot: &Slot) -> String {
    match (&slot.declared, slot.passing, slot.element, slot.size) {
        (Some(name), Some(Passing::Local), ..) => format!("local {name}"),
        (Some(name), ..) => name.clone(),
        (_, Some(Passing::Pointer), ..) => "a pointer".into(),
        (_, None, ..) => "a pointer or a 64-bit integer".into(),
        (_, _, Some(element), _) if element.is_float() => format!("a scalar {element}"),
        (_, _, Some(element), _) => format!("a {}-bit integer", element.bits()),
        (.., Some(size)) => format!("a scalar of {size} bytes"),
        _ => "a scalar".into(),
    }
}

fn argument(argument: &Bound<'_>) -> String {
    match (argument, argument.dtype()) {
        (Bound::Scalar(scalar), _) => format!("a scalar {}", scalar.dtype),
        (Bound::Null, _) => "null".into(),
        (Bound::Local(_), _) => "local memory".into(),
        (_, Some(dtype)) => format!("an array of {dtype}"),
        (_, None) => "raw memory".into(),
    }
}
