//! A device that holds no memory and runs nothing. Work of any size can be planned and compiled for it.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Arg, Author, Driver, Function, Grid, Memory, Module, Profile, Queue, Signal, Specs};
use crate::handle::Engine;
use crate::{Backend, Device, Result, Stream};

/// The facts of a large GPU.
pub fn gpu() -> Specs {
    Specs {
        backend: Backend::Cuda,
        name: "an idle GPU".into(),
        is_gpu: true,
        memory_bytes: usize::MAX,
        compute_units: 132,
        max_items: 1024,
        local_bytes: 227 << 10,
        parameter_bytes: 4096,
        stack_bytes: None,
        ptx: Some(90),
        merges: true,
        ..Device::cpu().engine.runtime.specs.clone()
    }
}

/// A stream on a new device. `compile` is shown each source, and may refuse it with a log.
pub fn stream(
    specs: Specs,
    compile: impl Fn(&str, Author<'_>) -> Result<(), String> + Send + Sync + 'static,
) -> Result<Stream> {
    Device { engine: Engine::leak(Box::new(IdleDriver(specs, Box::new(compile)))) }.new_stream()
}

type Compile = dyn Fn(&str, Author<'_>) -> Result<(), String> + Send + Sync;

struct IdleDriver(Specs, Box<Compile>);

/// Every object of the device.
struct Idle;

impl Driver for IdleDriver {
    fn specs(&self) -> &Specs {
        &self.0
    }

    fn allocate(&self, _: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(Idle))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        Backend::Cpu.discover().expect("there is a CPU")[0].allocate(bytes)
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(Idle))
    }

    fn compile(&self, source: &str, author: Author<'_>) -> Result<Box<dyn Module>> {
        self.1(source, author).map_err(|log| self.0.build_error(format!("{log}\n{source}")))?;
        Ok(Box::new(Idle))
    }

    unsafe fn load(&self, _: &[u8]) -> Result<Box<dyn Module>> {
        unreachable!("its modules have no binary to cache")
    }
}

impl Memory for Idle {
    fn raw(&self) -> usize {
        0
    }
}

impl Module for Idle {
    fn binary(&self) -> Result<Vec<u8>> {
        Err(crate::Error::argument("cache a kernel", "each is to be compiled"))
    }

    fn names(&self) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    fn function(&self, name: &str) -> Result<Arc<dyn Function>> {
        Ok(Arc::new(Named(Profile::unlimited(name.into()))))
    }
}

struct Named(Profile);

impl Function for Named {
    fn profile(&self) -> &Profile {
        &self.0
    }
}

impl Queue for Idle {
    unsafe fn upload(&self, _: &Arc<dyn Memory>, _: usize, _: *const u8, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn download(&self, _: &Arc<dyn Memory>, _: usize, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the room.
        unsafe { to.write_bytes(0, bytes) };
        Ok(())
    }

    unsafe fn launch(&self, _: &Arc<dyn Function>, _: &Grid, _: &[Arg<'_>]) -> Result<()> {
        Ok(())
    }

    fn record(&self) -> Result<Box<dyn Signal>> {
        Ok(Box::new(Idle))
    }

    fn native(&self) -> Result<[usize; 2]> {
        Ok([0; 2])
    }

    fn wait_for(&self, _: &dyn Signal) -> Result<()> {
        Ok(())
    }
}

impl Signal for Idle {
    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn has_fired(&self) -> Result<bool> {
        Ok(true)
    }

    fn time_since(&self, _: &dyn Signal) -> Result<Duration> {
        unreachable!("the test times nothing")
    }
}
