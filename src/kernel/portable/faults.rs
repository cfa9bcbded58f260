//! Turns what a run's checks have found into an error in the user's terms.

use std::sync::Arc;

use super::Plan;
use super::trace::{Extent, TracedSite};
use crate::error::{Error, Result};
use crate::failure::CheckResult;
use crate::ir::Fault;
use crate::ir::procedure::{Site, Space};
use crate::layout::Shape;
use crate::runtime::FaultHandler;

/// One run of a kernel, until all its sub-kernels' records have been read.
pub(super) struct LaunchFaults {
    pub check: Arc<CheckResult>,
    pub plan: Arc<Plan>,
    /// By argument.
    pub shapes: Vec<Shape>,
    pub global: [usize; 3],
    pub local: [usize; 3],
    pub rank: usize,
}

impl FaultHandler for LaunchFaults {
    fn handle(&self, fault: Result<&Fault>) {
        self.check.fail(match fault {
            Ok(fault) if fault.other_site == 0 => self.stray_index(fault),
            Ok(fault) => self.race(fault),
            Err(error) => error,
        });
    }
}

impl LaunchFaults {
    fn site(&self, site: Site) -> &TracedSite {
        &self.plan.trace.sites[site as usize - 1]
    }

    /// An array's name and shape.
    fn array(&self, array: usize) -> (String, &[usize]) {
        let traced = &self.plan.trace.arrays[array];
        match (&traced.extent, traced.array.space) {
            (Extent::Parameter { number, .. }, _) => (format!("argument {}", number + 1), &self.shapes[*number]),
            (Extent::Fixed(shape), Space::Local(_)) => (format!("the local array from {}", traced.place), shape),
            (Extent::Fixed(shape), _) => (format!("the private array from {}", traced.place), shape),
        }
    }

    fn stray_index(&self, fault: &Fault) -> Error {
        let &TracedSite { place, array, axis } = self.site(fault.site);
        let (name, shape) = self.array(array);
        let part = axis.map_or(String::new(), |axis| format!("axis {axis} of "));
        let len = axis.map_or_else(|| shape.iter().product(), |axis| shape[axis]);
        Error::OutOfRange {
            target: format!("{part}{name} of `{}` at {place}", self.plan.name),
            index: fault.index,
            len,
        }
    }

    fn race(&self, fault: &Fault) -> Error {
        let [x, y, _] = self.global;
        let [later, earlier] = fault.items.map(|item| item as usize).map(|item| [item % x, item / x % y, item / x / y]);
        let is_one_group = (0..3).all(|axis| later[axis] / self.local[axis] == earlier[axis] / self.local[axis]);
        let (name, shape) = self.array(self.site(fault.site).array);
        let element: Vec<usize> = (0..shape.len())
            .map(|axis| fault.index as usize / shape[axis + 1..].iter().product::<usize>() % shape[axis])
            .collect();
        let message = format!(
            "element {element:?} of {name} is used by work-item {:?} at {} and by work-item {:?} at {}, with no {} between",
            &earlier[..self.rank],
            self.site(fault.other_site).place,
            &later[..self.rank],
            self.site(fault.site).place,
            if is_one_group { "barrier" } else { "global barrier" },
        );
        Error::Kernel { kernel: self.plan.name.clone(), message }
    }
}
