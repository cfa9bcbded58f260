//! A back end that passes each call on to a real one, except those that it has been told to fail. It can also pose as a
//! weaker device.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Arg, Author, Driver, Function, Grid, Memory, Module, Profile, Queue, Signal, Specs, Vendor};
use crate::error::{Error, Result};
use crate::handle::Engine;
use crate::stream::Device;

/// Every injected error says this.
pub const INJECTED: &str = "injected";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Allocate,
    Build,
    Launch,
    /// Fails a launch after it has been queued.
    Queued,
    Copy,
    Record,
}

/// Which calls fail.
#[derive(Clone, Debug)]
pub struct Fault {
    /// `None` counts all calls together, as on a device that is lost.
    pub call: Option<Call>,
    pub numbers: Range<usize>,
}

#[derive(Default)]
pub struct Switch {
    pub fault: Option<Fault>,
    /// The calls of the fault's kind so far.
    pub calls: usize,
}

/// What all trials on one device share.
pub struct Bench {
    driver: Box<dyn Driver>,
    pub specs: Specs,
    /// The most work-items that any compiled kernel allows.
    pub kernel_items: usize,
    /// Changes a source before it is compiled.
    pub rewrite: fn(&str) -> String,
    pub switch: Mutex<Switch>,
    modules: Mutex<HashMap<String, Arc<dyn Module>>>,
}

impl Bench {
    /// Calls `test` with one for each device in `OFFLOAD_TEST_DEVICES`, which `weaken` may change first.
    pub fn each(weaken: impl Fn(&mut Self), test: impl Fn(&'static Self) -> Result<()>) {
        for name in std::env::var("OFFLOAD_TEST_DEVICES").unwrap_or_else(|_| "cpu".into()).split(',') {
            let specs = Device::open(name).unwrap().engine.runtime.specs.clone();
            let driver = specs.backend.discover().unwrap().swap_remove(specs.index);
            let (switch, modules) = (Mutex::default(), Mutex::default());
            let mut bench = Self { driver, specs, kernel_items: usize::MAX, rewrite: str::to_owned, switch, modules };
            weaken(&mut bench);
            test(Box::leak(Box::new(bench))).unwrap_or_else(|error| panic!("on {name}: {error}"));
        }
    }

    /// A new device, whose pool and caches are empty.
    pub fn device(&'static self) -> Device {
        Device { engine: Engine::leak(Box::new(self)) }
    }

    fn pass(&self, call: Call) -> Result<()> {
        let Switch { fault, calls } = &mut *self.switch.lock();
        let Some(fault) = fault.as_ref().filter(|fault| fault.call.is_none_or(|own| own == call)) else {
            return Ok(());
        };
        *calls += 1;
        match fault.call {
            _ if !fault.numbers.contains(&(*calls - 1)) => Ok(()),
            Some(Call::Allocate) => Err(Error::out_of_memory(INJECTED, 0)),
            Some(Call::Build) => Err(self.driver.specs().build_error(INJECTED)),
            _ => Err(Error::Driver { call: INJECTED, message: format!("{call:?}") }),
        }
    }
}

impl Driver for &'static Bench {
    fn specs(&self) -> &Specs {
        &self.specs
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        // NVIDIA's OpenCL grants more than it promises, so only a limit of the test's own is held.
        if bytes > self.specs.buffer_bytes && self.specs.buffer_bytes < self.driver.specs().buffer_bytes {
            return Err(Error::out_of_memory(&self.specs, bytes));
        }
        self.pass(Call::Allocate).and_then(|()| self.driver.allocate(bytes))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        self.pass(Call::Allocate).and_then(|()| self.driver.allocate_pinned(bytes))
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(FaultyQueue(self, self.driver.new_queue()?)))
    }

    fn compile(&self, source: &str, author: Author<'_>) -> Result<Box<dyn Module>> {
        self.pass(Call::Build)?;
        let mut modules = self.modules.lock();
        if !modules.contains_key(source) {
            modules.insert(source.into(), self.driver.compile(&(self.rewrite)(source), author)?.into());
        }
        Ok(Box::new(Uncached(modules[source].clone(), self.kernel_items)))
    }

    unsafe fn load(&self, _: &[u8]) -> Result<Box<dyn Module>> {
        Err(self.specs().build_error("each kernel must pass through `compile`"))
    }

    #[cfg(feature = "gl")]
    fn graphics(&self) -> Option<&dyn crate::backend::graphics::Graphics> {
        Some(self)
    }
}

/// A module that stays out of the disk cache, and the most work-items that its kernels allow.
struct Uncached(Arc<dyn Module>, usize);

struct Limited(Arc<dyn Function>, Profile);

impl Function for Limited {
    fn profile(&self) -> &Profile {
        &self.1
    }
}

impl Module for Uncached {
    fn binary(&self) -> Result<Vec<u8>> {
        Err(Error::argument("cache a kernel", "it is a test's"))
    }

    fn names(&self) -> Result<Option<Vec<String>>> {
        self.0.names()
    }

    fn function(&self, name: &str) -> Result<Arc<dyn Function>> {
        let function = self.0.function(name)?;
        let profile = Profile { max_items: function.profile().max_items.min(self.1), ..function.profile().clone() };
        Ok(Arc::new(Limited(function, profile)))
    }
}

struct FaultyQueue(&'static Bench, Box<dyn Queue>);

impl Queue for FaultyQueue {
    unsafe fn upload(&self, to: &Arc<dyn Memory>, offset: usize, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promises are passed on.
        self.0.pass(Call::Copy).and_then(|()| unsafe { self.1.upload(to, offset, from, bytes) })
    }

    unsafe fn download(&self, from: &Arc<dyn Memory>, offset: usize, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: as above.
        self.0.pass(Call::Copy).and_then(|()| unsafe { self.1.download(from, offset, to, bytes) })
    }

    unsafe fn launch(&self, function: &Arc<dyn Function>, grid: &Grid, args: &[Arg<'_>]) -> Result<()> {
        let limited = (&**function as &dyn Any).downcast_ref::<Limited>();
        if let Some(Limited(_, profile)) = limited {
            assert!(grid.items.iter().product::<usize>() <= profile.max_items, "{grid:?} for {profile:?}");
            // Mesa 22 counts a kernel's local memory twice.
            let is_overstated = self.0.specs.vendor.starts_with("Mesa");
            assert!(profile.local_bytes <= self.0.specs.local_bytes || is_overstated, "{profile:?}");
        }
        self.0.pass(Call::Launch)?;
        // SAFETY: as above.
        unsafe { self.1.launch(limited.map_or(function, |limited| &limited.0), grid, args) }?;
        self.0.pass(Call::Queued)
    }

    fn record(&self) -> Result<Box<dyn Signal>> {
        // A lost device touches the host's memory no more.
        self.0.pass(Call::Record).inspect_err(|_| self.1.finish().unwrap())?;
        self.1.record()
    }

    fn native(&self) -> Result<[usize; 2]> {
        self.1.native()
    }

    fn wait_for(&self, signal: &dyn Signal) -> Result<()> {
        self.1.wait_for(signal)
    }

    fn vendor(&self) -> Option<&dyn Vendor> {
        self.1.vendor()
    }

    fn submit(&self) -> Result<()> {
        self.1.submit()
    }
}
