//! Lets `Ax` and `Aᵀy` share one pass over a large matrix, where `y` may be the result of the first. A thread takes a range of rows,
//! and gives both kernels a few of those at a time, while they are in its cache.
//! Invariant: the ranges depend on sizes alone, so the sums are the same on any number of threads.

use super::block::Blocks;
use super::evaluate::{Evaluator, FoldedPart, Traffic};
use super::program::BlockProgram;
use crate::host::threads::parallel;
use crate::ir::{Guard, Nest, header};
use crate::layout::share;

/// With more blocks of columns, a few rows outgrow the cache, and there are too few ranges for all threads.
const MAX_COLUMN_BLOCKS: usize = 8;

/// A step of a job. Its buffers are numbers among the job's.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub program: &'a BlockProgram,
    pub buffers: &'a [usize],
    pub words: &'a [u64],
}

impl Step<'_> {
    /// The accesses that it multiplies, if it only sums their products along one of two axes.
    fn factors(self, nest: Nest) -> Option<[usize; 2]> {
        let kernel = &self.program.kernel;
        self.program
            .dot
            .filter(|_| (kernel.nest, kernel.rank, kernel.kept, kernel.checks) == (nest, 2, 1, 0))
            .map(|dot| dot.accesses)
    }

    fn buffer(self, access: usize) -> Option<usize> {
        self.program.kernel.accesses[access].buffer.map(|own| self.buffers[own])
    }

    /// The offset of an access, and its stride along each axis.
    fn walk(self, access: usize) -> [isize; 3] {
        let (kernel, words) = (&self.program.kernel, self.words);
        let stride = |axis: usize| kernel.strides_of(access)[axis].value(words);
        [words[kernel.accesses[access].offset] as isize, stride(0), stride(1)]
    }

    fn stores(self) -> impl Iterator<Item = usize> {
        self.program.kernel.stores.iter().map(|store| store.access)
    }

    fn writes_any_of(self, other: Self) -> bool {
        self.stores().any(|store| self.buffer(store).is_some_and(|own| other.buffers.contains(&own)))
    }
}

pub(super) struct BothWays<'a> {
    along_rows: Step<'a>,
    down_columns: Step<'a>,
}

impl<'a> BothWays<'a> {
    /// That of two consecutive steps, if they can share a pass.
    pub fn of(first: Step<'a>, second: Step<'a>) -> Option<Self> {
        let rows_are_first = first.program.kernel.nest == Nest::Rows;
        let (rows, columns) = if rows_are_first { (first, second) } else { (second, first) };
        let (own, others) = (rows.factors(Nest::Rows)?, columns.factors(Nest::Columns)?);
        let is_matrix = |(a, b): (usize, usize)| {
            let ([first, down, _], [other_first, _, other_down]) = (rows.walk(a), columns.walk(b));
            (rows.buffer(a), first, down) == (columns.buffer(b), other_first, other_down) && down != 0
        };
        // The sums down the columns are stored last, so only their terms can come too early.
        let is_ready = |factor: usize| {
            rows.stores().filter(|&store| rows.buffer(store) == columns.buffer(factor)).all(|store| {
                let (access, [first, down, _]) = (rows.program.kernel.accesses[store], rows.walk(store));
                access.is_affine() && access.guard == Guard::Always && columns.walk(factor) == [first, 0, down]
            })
        };
        let is_sound = match rows_are_first {
            true => others.into_iter().all(is_ready),
            false => !rows.writes_any_of(columns) && !columns.writes_any_of(rows),
        };
        let blocks = columns.program.blocks(columns.words);
        let suits = rows.words[header::KEPT] == columns.words[header::REDUCED]
            && own.into_iter().flat_map(|a| others.map(|b| (a, b))).any(is_matrix)
            && blocks.count(0..1) <= MAX_COLUMN_BLOCKS
            && columns.program.parts(columns.words, &blocks) > 1;
        (is_sound && suits).then_some(Self { along_rows: rows, down_columns: columns })
    }

    /// # Safety
    /// As for running both steps, with the addresses of the job's buffers.
    pub unsafe fn run(self, addresses: &[usize]) {
        let Self { along_rows: rows, down_columns: columns } = self;
        let [row_buffers, column_buffers] =
            [rows, columns].map(|step| Vec::from_iter(step.buffers.iter().map(|&buffer| addresses[buffer])));
        let blocks = columns.program.blocks(columns.words);
        let (outputs, bands, parts) =
            (blocks.count(0..1), blocks.count(1..2), columns.program.parts(columns.words, &blocks));
        // A band is a block of rows for the sums down the columns. It must be whole blocks for those along the rows.
        let (band, usual) = (blocks.extent(1), rows.program.blocks(rows.words));
        let height = (1..=usual.extent(0)).rev().find(|&height| band.is_multiple_of(height)).unwrap_or(1);
        let row_blocks = Blocks::new(&rows.program.kernel, rows.words, usual.extent(1), height);
        let (row_outputs, row_points, to_a_band) = (row_blocks.count(0..1), row_blocks.count(1..2), band / height);

        let evaluator =
            || Evaluator::new(columns.program, &column_buffers, columns.words, blocks.clone(), Traffic::Whole);
        let partials = Vec::from_iter((0..outputs * parts).map(|_| FoldedPart::default()));
        parallel(parts, &|part| {
            let mut first = Evaluator::new(rows.program, &row_buffers, rows.words, row_blocks.clone(), Traffic::Inward);
            let (mut second, mut folders) =
                (evaluator(), Vec::from_iter((0..outputs).map(|_| columns.program.folders())));
            for band in share(bands, part, parts) {
                first.complete(band * to_a_band..row_outputs.min((band + 1) * to_a_band), row_points);
                for (output, own) in folders.iter_mut().enumerate() {
                    std::mem::swap(&mut second.folders, own);
                    second.visit(&columns.program.point_passes[0], output, band..band + 1);
                    std::mem::swap(&mut second.folders, own);
                }
            }
            (0..).zip(folders).for_each(|(output, own)| partials[output * parts + part].leave(own));
        });
        evaluator().merge(&partials, parts);
    }
}
