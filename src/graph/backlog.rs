//! A stream's pending nodes, and when there are so many that they must be started. That is a *cut*.

use std::hash::BuildHasher;
use std::panic::Location;

use rustc_hash::FxBuildHasher;

use super::id::Stamp;
use super::node::Kind;
use super::stream::StreamRef;

/// With this many pending nodes a stream is cut at the same place in a loop's step as last time, so that the same
/// kernels come out. With twice as many it is cut anywhere.
const NODE_BUDGET: usize = 256;

/// Its lists may hold nodes that are no longer pending. The methods that drop those are told how to know them.
#[derive(Default)]
pub(crate) struct Backlog {
    /// Its stream, which it keeps alive while that has pending nodes.
    pub(super) stream: Option<StreamRef>,
    /// From the oldest to the youngest.
    stamps: Vec<Stamp>,
    /// Older nodes that a cut has left pending. Looking at them again at every cut would take quadratic time, so cuts
    /// skip them for `parked_for` more operations: at first as many as there are nodes.
    parked: Vec<Stamp>,
    parked_for: usize,
    /// Other streams' pending nodes whose arrays have moved to this one.
    guests: Vec<Stamp>,
    /// How many of its own nodes are pending, and how many of those the last cut left.
    pending: usize,
    left: usize,
    /// A hash of the latest eight operations, and what it was at the last cut.
    history: u64,
    history_at_cut: Option<u64>,
    /// If the greedy planner has taken its last cut: the nodes born before this are the end of that loop. It takes those too, since
    /// they need no new kinds of step.
    pub loop_end: u64,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.pending == 0 && self.guests.is_empty()
    }

    /// Its own nodes that are not parked.
    pub fn stamps(&self) -> &[Stamp] {
        &self.stamps
    }

    #[inline]
    pub(super) fn add(&mut self, stamp: Stamp, stream: &StreamRef) {
        self.stream.get_or_insert_with(|| stream.clone());
        self.stamps.push(stamp);
        self.pending += 1;
    }

    pub(super) fn add_guest(&mut self, guest: Stamp, is_pending: impl Fn(Stamp) -> bool) {
        if self.guests.len() == self.guests.capacity() {
            self.guests.retain(|&other| is_pending(other) && other.node != guest.node);
            self.guests.reserve(self.guests.len());
        }
        self.guests.push(guest);
    }

    /// Notes that one of its nodes is no longer pending.
    #[inline]
    pub(super) fn forget_one(&mut self) {
        self.pending -= 1;
        self.left = self.left.min(self.pending);
        if self.pending == 0 {
            self.stream = None;
            self.stamps.clear();
            self.parked.clear();
        }
    }

    /// Makes the next cuts independent of earlier work.
    pub fn forget_history(&mut self) {
        (self.history, self.history_at_cut) = (0, None);
    }

    /// Notes an operation that the user has called.
    #[inline]
    pub fn note(&mut self, kind: Kind, caller: &Location<'_>) {
        self.history = self.history << 8 ^ FxBuildHasher.hash_one((kind.code(), caller.line(), caller.column()));
    }

    /// `false` only if it needs neither a cut nor [tidying](Self::tidy).
    #[inline]
    pub fn is_long(&self) -> bool {
        self.stamps.len() >= NODE_BUDGET
    }

    /// Whether to cut before the next operation.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        let added = self.pending - self.left;
        let is_due = added >= 2 * NODE_BUDGET
            || (added >= NODE_BUDGET && self.history_at_cut.is_none_or(|history| history == self.history));
        if is_due {
            self.history_at_cut = Some(self.history);
        }
        is_due
    }

    /// Shortens its list, if most of that is no longer pending.
    pub fn tidy(&mut self, is_pending: impl Fn(Stamp) -> bool) {
        if self.stamps.len() > 2 * self.pending + NODE_BUDGET {
            self.retain(&is_pending);
        }
    }

    /// Leaves only pending nodes in [`stamps`](Self::stamps).
    pub fn retain(&mut self, is_pending: impl Fn(Stamp) -> bool) {
        self.stamps.retain(|&stamp| is_pending(stamp));
    }

    /// Before its work is started: leaves in [`stamps`](Self::stamps) the nodes to look at, and gives up its guests.
    pub fn begin(&mut self, is_cut: bool, is_pending: impl Fn(Stamp) -> bool) -> Vec<Stamp> {
        self.parked_for = self.parked_for.saturating_sub(NODE_BUDGET);
        if !self.parked.is_empty() && (!is_cut || self.parked_for == 0) {
            self.stamps.splice(..0, self.parked.drain(..));
        }
        self.retain(&is_pending);
        let mut guests = std::mem::take(&mut self.guests);
        if !guests.is_empty() {
            guests.retain(|&guest| is_pending(guest));
        }
        guests
    }

    /// After its work has been started: parks what a cut has left, if that is much.
    pub fn end(&mut self, is_cut: bool, is_pending: impl Fn(Stamp) -> bool) {
        self.left = self.pending;
        if is_cut && self.left > NODE_BUDGET {
            self.retain(&is_pending);
            if self.parked.is_empty() {
                self.parked_for = self.stamps.len();
            }
            self.parked.append(&mut self.stamps);
        }
    }
}
