//! Sorting networks: fixed lists of pairs of places, each of which is put in order.

use std::ops::Range;

pub(super) type Network = Vec<[usize; 2]>;

/// Batcher's merge exchange for so many keys, without the steps that do not bear on the `wanted` places.
pub(super) fn network(len: usize, wanted: Range<usize>) -> Network {
    let (half, mut steps) = (len.next_power_of_two() / 2, Vec::new());
    let halvings = |from: usize| std::iter::successors(Some(from), |own| Some(own / 2)).take_while(|&own| own > 0);
    for bit in halvings(half) {
        let later = halvings(half).take_while(|&own| own > bit).map(|own| (own - bit, bit));
        for (distance, side) in [(bit, 0)].into_iter().chain(later) {
            steps.extend((0..len.saturating_sub(distance)).filter(|i| i & bit == side).map(|i| [i, i + distance]));
        }
    }
    let mut matters = Vec::from_iter((0..len).map(|place| wanted.contains(&place)));
    steps.reverse();
    steps.retain(|&[i, j]| {
        let is_needed = matters[i] || matters[j];
        (matters[i], matters[j]) = (is_needed, is_needed);
        is_needed
    });
    steps.reverse();
    steps
}
