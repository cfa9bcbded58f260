//! Elementwise kernels at sizes on both sides of a vector, a tile, a group and a CPU block.

use offload_array::prelude::*;

use crate::patterns;
use crate::support::{cases, each_device};

const LENGTHS: [usize; 22] =
    [1, 2, 3, 4, 5, 15, 16, 17, 63, 64, 65, 255, 256, 257, 1023, 1024, 1025, 4095, 4096, 4097, 65_537, 300_007];

const MATRICES: [[usize; 2]; 13] = [
    [1, 70],
    [70, 1],
    [2, 2],
    [31, 33],
    [32, 32],
    [33, 31],
    [64, 128],
    [65, 127],
    [3, 4099],
    [4099, 3],
    [257, 516],
    [512, 512],
    [70_001, 2],
];

#[test]
fn contiguous_arrays_of_any_length_are_covered_once() {
    each_device(|stream| {
        for len in LENGTHS {
            patterns::runs::<u8>(stream, len, [0; 3])?;
            patterns::runs::<f32>(stream, len, [0; 3])?;
            patterns::runs::<Complex64>(stream, len, [0; 3])?;
        }
        Ok(())
    });
}

#[test]
fn slices_may_start_at_any_alignment() {
    each_device(|stream| {
        for starts in [[1, 1, 1], [3, 3, 3], [0, 1, 2], [4, 0, 7], [16, 8, 15]] {
            for len in [1, 18, 1024, 70_001] {
                patterns::runs::<u8>(stream, len, starts)?;
                patterns::runs::<f64>(stream, len, starts)?;
            }
        }
        Ok(())
    });
}

#[test]
fn reversed_arrays_of_any_length_are_covered_once() {
    each_device(|stream| {
        LENGTHS.into_iter().try_for_each(|len| patterns::reversed::<i16>(stream, len))?;
        LENGTHS.into_iter().try_for_each(|len| patterns::reversed::<f64>(stream, len))
    });
}

#[test]
fn strided_writes_leave_the_gaps_alone() {
    each_device(|stream| MATRICES.into_iter().try_for_each(|[m, n]| patterns::strided::<i16>(stream, m, n)));
}

#[test]
fn rows_and_columns_broadcast_over_any_matrix() {
    each_device(|stream| {
        MATRICES.into_iter().try_for_each(|[m, n]| patterns::broadcast::<f32>(stream, m, n))?;
        MATRICES.into_iter().try_for_each(|[m, n]| patterns::broadcast::<u8>(stream, m, n))
    });
}

#[test]
fn any_matrix_meets_a_transposed_one() {
    each_device(|stream| {
        let types = [patterns::permuted::<u8>, patterns::permuted::<f32>, patterns::permuted::<Complex64>];
        for (first, shape) in MATRICES.iter().enumerate() {
            let mut chosen = types.iter().cycle().skip(first).take(cases(stream, [3, 3, 1]) as usize);
            chosen.try_for_each(|permuted| permuted(stream, shape, &[1, 0]))?;
        }
        Ok(())
    });
}

#[test]
fn axes_may_lie_in_any_order() {
    each_device(|stream| {
        for axes in [[0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            patterns::permuted::<f32>(stream, &[33, 40, 67], &axes)?;
        }
        patterns::permuted::<f32>(stream, &[70_000, 2, 2], &[0, 2, 1])?;
        patterns::permuted::<f32>(stream, &[3, 34, 2, 5, 36], &[2, 4, 0, 3, 1])?;
        patterns::permuted::<f32>(stream, &[2; 12], &[11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0])
    });
}

#[test]
fn stencils_cover_any_interior() {
    each_device(|stream| {
        for [rows, columns] in MATRICES {
            patterns::stencil::<f64>(stream, &[rows + 2, columns + 2])?;
        }
        let shapes: [&[usize]; 7] =
            [&[2, 9], &[70_003], &[130, 256], &[3, 3, 3], &[10, 35, 66], &[67, 64, 64], &[7, 6, 9, 20]];
        shapes.into_iter().try_for_each(|shape| patterns::stencil::<f32>(stream, shape))
    });
}
