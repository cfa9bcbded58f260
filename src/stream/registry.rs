//! The machine's devices. A back end's driver is loaded when one of its devices is first asked for.

use std::sync::OnceLock;

use crate::backend::{Backend, Specs};
use crate::dtype::DType;
use crate::error::Error;
use crate::handle::Engine;

type Found = Result<Vec<&'static Engine>, String>;

fn found(backend: Backend) -> &'static Found {
    static FOUND: [OnceLock<Found>; Backend::ALL.len()] = [const { OnceLock::new() }; _];
    FOUND[backend as usize].get_or_init(|| Ok(backend.discover()?.into_iter().map(Engine::leak).collect()))
}

pub(super) fn engines(backend: Backend) -> &'static [&'static Engine] {
    found(backend).as_deref().unwrap_or_default()
}

/// A back end's first GPU that computes in a type.
pub(super) fn first_gpu(backend: Backend, dtype: DType) -> Option<&'static Engine> {
    let suits = |specs: &Specs| specs.is_gpu && specs.can_compile && specs.supports(dtype);
    engines(backend).iter().copied().find(|engine| suits(&engine.runtime.specs))
}

/// The device of a name such as `cuda` or `OpenCL:1`. Without a number, it prefers one that computes in the type.
pub(super) fn named(name: &str, dtype: DType) -> Option<&'static Engine> {
    let (kind, index) = name.split_once(':').map_or((name, None), |(kind, index)| (kind, Some(index)));
    let backend = Backend::ALL.into_iter().find(|backend| backend.to_string().eq_ignore_ascii_case(kind.trim()))?;
    let engines = engines(backend);
    match index {
        Some(index) => engines.get(index.trim().parse::<usize>().ok()?).copied(),
        None => first_gpu(backend, dtype).or_else(|| {
            engines.iter().find(|engine| engine.runtime.specs.supports(dtype)).or(engines.first()).copied()
        }),
    }
}

pub(super) fn no_device(name: &str) -> Error {
    let available = Backend::ALL.into_iter().flat_map(engines).map(|engine| engine.runtime.specs.to_string()).collect();
    let reason = |backend: Backend| found(backend).as_ref().err().map(|reason| format!("{backend}: {reason}"));
    Error::NoDevice { name: name.into(), available, absent: Backend::ALL.into_iter().filter_map(reason).collect() }
}
