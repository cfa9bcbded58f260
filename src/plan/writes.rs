//! Decides which views must be copied out before a step overwrites their buffer.
//! Invariant: after those copies, no view that outlives the step holds an element that it writes.

use super::builder::{KernelBuilder, Obstacle};
use super::outline::{Slot, Status, ViewSlot};
use super::work::Work;
use crate::graph::{Written, is_spared};

/// When a step may overwrite a buffer.
pub(super) enum Clearance {
    Now,
    /// Once these views have been copied out.
    After(Vec<ViewSlot>),
}

/// For a narrow write to a stored base, whose kernel has been built and has chosen its outputs.
pub(super) fn clear_for_write(
    work: &Work<'_>,
    builder: &KernelBuilder<'_>,
    update: Slot,
) -> Result<Clearance, Obstacle> {
    let (node, terms) = (&work[update], &work.terms);
    let (base, region) = (node.view(0).expect("an array is written"), node.region.expect("an update has a region"));
    let owner = work[base].node;
    if work[owner].status != Some(Status::Stored { is_lent: false }) {
        return Ok(Clearance::After(vec![base]));
    }

    let views: Vec<ViewSlot> = work[owner].views.iter().copied().filter(|&view| builder.outlives(view)).collect();
    if !views.is_empty() {
        let layouts: Vec<_> = views.iter().map(|&view| work[view].layout).collect();
        // `None` if they are so large that the base is copied in their place.
        let met =
            terms.ask("which views does a write meet", (layouts, region, node.shape), |(views, region, frame)| {
                let (written, mut len) = (Written::new(region, frame), 0_usize);
                let met = views.enumerate().filter(|(_, view)| written.may_meet(view));
                let places: Vec<usize> =
                    met.inspect(|(_, view)| len = len.saturating_add(view.distinct().len())).map(|met| met.0).collect();
                (len < frame.iter().product()).then_some(places)
            });
        match met {
            None => return Ok(Clearance::After(vec![base])),
            Some(places) if places.is_empty() => (),
            Some(places) => return Ok(Clearance::After(places.into_iter().map(|place| views[place]).collect())),
        }
    }

    let (loads, target) = (builder.layouts_of(owner), builder.layouts_of(update)[0]);
    let has_race = !loads.is_empty()
        && terms.holds(
            "does a write read what it writes elsewhere",
            (loads, target, region, node.shape),
            |(mut loads, target, region, frame)| {
                let written = Written::new(region, frame);
                loads.any(|load| load != target && written.may_meet(load))
            },
        );
    match node.view(1).filter(|_| has_race) {
        None => Ok(Clearance::Now),
        // One point would read what another writes, so the new values go through a temporary.
        Some(values) if work[values].node == owner => Ok(Clearance::After(vec![values])),
        Some(values) => Err(Obstacle::Needs(work[values].node)),
    }
}

/// For a stored operand that a routine may overwrite anywhere.
pub(super) fn clear_for_call(work: &Work<'_>, target: ViewSlot) -> Clearance {
    let owner = &work[work[target].node];
    if owner.status != Some(Status::Stored { is_lent: false }) || owner.unlisted > 0 {
        return Clearance::After(vec![target]);
    }
    let readers: Vec<ViewSlot> = owner.views.iter().copied().filter(|&view| view != target).collect();
    if readers.is_empty() {
        return Clearance::Now;
    }
    let inputs = (work[target].layout, owner.len, Vec::from_iter(readers.iter().map(|&view| work[view].layout)));
    let are_small = work
        .terms
        .holds("are an array's other views small", inputs, |(own, &len, readers)| is_spared(own, len, readers));
    Clearance::After(if are_small { readers } else { vec![target] })
}
