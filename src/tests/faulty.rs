//! A back end that passes each call on to a real one, except those that it has been told to fail.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Arg, Author, Driver, Function, Grid, Memory, Module, Queue, Signal, Specs, Vendor};
use crate::error::{Error, Result};

/// Every injected error says this.
pub const INJECTED: &str = "injected";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Allocate,
    Build,
    Launch,
    Copy,
    /// Fails only on a lost device.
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
    pub switch: Mutex<Switch>,
    modules: Mutex<HashMap<String, Arc<dyn Module>>>,
}

impl Bench {
    pub fn leak(driver: Box<dyn Driver>) -> &'static Self {
        Box::leak(Box::new(Self { driver, switch: Mutex::default(), modules: Mutex::default() }))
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
        self.driver.specs()
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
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
            modules.insert(source.into(), self.driver.compile(source, author)?.into());
        }
        Ok(Box::new(Uncached(modules[source].clone())))
    }

    unsafe fn load(&self, _: &[u8]) -> Result<Box<dyn Module>> {
        Err(self.specs().build_error("each kernel must pass through `compile`"))
    }
}

/// A module that stays out of the disk cache.
struct Uncached(Arc<dyn Module>);

impl Module for Uncached {
    fn binary(&self) -> Result<Vec<u8>> {
        Err(Error::argument("cache a kernel", "it is a test's"))
    }

    fn names(&self) -> Result<Option<Vec<String>>> {
        self.0.names()
    }

    fn function(&self, name: &str) -> Result<Arc<dyn Function>> {
        self.0.function(name)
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
        // SAFETY: as above.
        self.0.pass(Call::Launch).and_then(|()| unsafe { self.1.launch(function, grid, args) })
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
