//! The loop shapes without a reduction.

use super::scalar::memory_type;
use super::{Writer, emit, word};
use crate::ir::{Level, Route, Tuning, header};

impl Writer<'_> {
    /// Neighbouring work-items take neighbouring chunks, whatever the rows' lengths.
    pub(super) fn map(&mut self) {
        let (Tuning { items, chunks, .. }, scope) = (self.kernel.tuning, self.scope(Level::Output));
        self.locate(
            scope,
            0..self.kernel.rank,
            &format!("(group * {chunks} + u) * {items} + item"),
            &word(header::KEPT),
        );
        self.windows(scope);
        self.section(Level::Output, 0);
        self.stores(Level::Output);
    }

    /// A group takes one tile of the last two axes, and passes transposed operands through local memory.
    pub(super) fn tiles(&mut self) {
        let (kernel, scope) = (self.kernel, self.scope(Level::Output));
        let Tuning { items, lanes, tile: [width, height], .. } = kernel.tuning;
        let (x, y) = (kernel.rank - 1, kernel.rank - 2);
        let len = |axis: usize| word(kernel.axis_words(axis).len);
        let is_tiled = |access: usize| kernel.accesses[access].route == Route::Tile;
        let tiled = || (0..kernel.accesses.len()).filter(|&access| is_tiled(access));

        emit!(self, "count corner[{}], rest = group;", kernel.rank);
        self.unflatten(0..kernel.rank, |_, axis| format!("corner[{axis}]"));
        emit!(self, "corner[{x}] *= {width};");
        emit!(self, "corner[{y}] *= {height};");
        self.declare_coordinates(scope, 0..kernel.rank);
        self.unrolled("u", scope.chunks, |w| {
            (0..y).for_each(|axis| emit!(w, "i{axis}[u] = corner[{axis}];"));
            emit!(w, "i{y}[u] = corner[{y}] + (u * {items} + item) / {};", width / lanes);
            emit!(w, "i{x}[u] = corner[{x}] + (u * {items} + item) % {} * {lanes};", width / lanes);
            emit!(w, "mask[u] = i{y}[u] < {} ? {} : 0;", len(y), w.lanes_within(&w.coordinate(x), &len(x), lanes));
        });
        self.windows(scope);
        self.loads(Level::Output, |access| !is_tiled(access));

        for access in tiled() {
            let dtype = kernel.dtype_of(access);
            // Pad each row by one element, so that a column of the tile falls in different banks.
            emit!(self, "LOCAL {} tile{access}[{width}][{}];", memory_type(dtype), height + 1);
            self.unrolled("k", width * height / items, |w| {
                emit!(w, "const count x = (k * {items} + item) / {height}, y = (k * {items} + item) % {height};");
                let step = |axis: usize| [" + x", " + y"].get(x - axis).copied().unwrap_or("");
                let address = w.address(access, |axis| Some(format!("(corner[{axis}]{})", step(axis))));
                let exists = format!("corner[{x}] + x < {} && corner[{y}] + y < {}", len(x), len(y));
                w.fetch(access, ("element", &memory_type(dtype)), &address, &format!("({exists})"));
                emit!(w, "tile{access}[x][y] = element;");
            });
        }
        self.line("BARRIER;");
        self.loads(Level::Output, is_tiled);
        self.compute(Level::Output, 0);
        self.stores(Level::Output);
    }

    /// Lane `l` of chunk `u` in an access's tile.
    pub(super) fn tile_element(&self, access: usize) -> String {
        let (x, y) = (self.kernel.rank - 1, self.kernel.rank - 2);
        format!("tile{access}[i{x}[u] - corner[{x}] + l][i{y}[u] - corner[{y}]]")
    }
}
