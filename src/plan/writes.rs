//! Decides which views must be copied out before a step overwrites their buffer.
//! Invariant: after those copies, no view that outlives the step holds an element that it writes.

use rustc_hash::FxHashSet;

use super::builder::{KernelBuilder, Obstacle};
use super::outline::{Slot, Status, ViewSlot};
use super::work::{Holder, Work};
use crate::graph::{Kind, WORTH_SPARING, Written, is_spared};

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
        gathers_first(work, &views, update)?;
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
    if node.is_indexed_write() && !loads.is_empty() {
        let index = node.view(2).expect("an index is an array");
        // Rows of one axis are the same or lie apart, so a point that reads such a row meets no other's write.
        let is_safe = terms.holds(
            "does an indexed write read only rows like its own",
            (work[index].layout, loads, target),
            |(index, mut loads, target)| {
                index.len() == 1
                    || (target.permuted(&target.axis_order()).is_contiguous() && loads.all(|load| load == target))
            },
        );
        if is_safe {
            return Ok(Clearance::Now);
        }
        // Any load may meet it. So its values go through a temporary, and then its index if that is still in the way.
        let values = node.view(1).filter(|&values| reads(work, values, owner));
        return through_temporary(work, values.unwrap_or(index), owner);
    }
    let has_race = !loads.is_empty()
        && terms.holds(
            "does a write read what it writes elsewhere",
            (loads, target, region, node.shape),
            |(mut loads, target, region, frame)| {
                let written = Written::new(region, frame);
                loads.any(|load| load != target && written.may_meet(load))
            },
        );
    node.view(1).filter(|_| has_race).map_or(Ok(Clearance::Now), |values| through_temporary(work, values, owner))
}

/// For an operand of a write, one of whose points would read what another writes.
fn through_temporary(work: &Work<'_>, operand: ViewSlot, owner: Slot) -> Result<Clearance, Obstacle> {
    let node = work[operand].node;
    if node == owner { Ok(Clearance::After(vec![operand])) } else { Err(Obstacle::Needs(node)) }
}

/// Whether computing a view loads a stored node.
fn reads(work: &Work<'_>, view: ViewSlot, stored: Slot) -> bool {
    let (mut stack, mut seen) = (vec![work[view].node], FxHashSet::default());
    while let Some(node) = stack.pop() {
        if node == stored {
            return true;
        } else if work[node].is_pending() && seen.insert(node) {
            stack.extend(work[node].operand_views().map(|view| work[view].node));
        }
    }
    false
}

/// A gather may read any element, so its view would cost a copy of all. One that is small, and older than the step, is stored instead.
pub(super) fn gathers_first(work: &Work<'_>, views: &[ViewSlot], step: Slot) -> Result<(), Obstacle> {
    for &view in views {
        let Holder::Consumer(gather) = work[view].holder else { continue };
        let is_small = || {
            let lens = (work[gather].len, work[work[view].node].len);
            work.terms.holds("is a gather small", lens, |(&own, &all)| all >= WORTH_SPARING && own < all / 4)
        };
        if gather < step
            && work[gather].kind() == Some(Kind::Gather)
            && !work.has_remedies
            && work[gather].view(1) == Some(view)
            && is_small()
        {
            return Err(Obstacle::Wants(gather));
        }
    }
    Ok(())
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
