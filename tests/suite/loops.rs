//! Every loop shape at a small size: few and short enough to run under a simulator that checks each access.

use offload_array::prelude::*;

use crate::patterns;
use crate::samples::{assert_holds, noise, upload};
use crate::support::each_device;

#[test]
fn contiguous_runs_end_in_a_partial_vector() {
    each_device(|stream| patterns::runs::<f32>(stream, 1027, [0, 0, 0]));
    each_device(|stream| patterns::runs::<u8>(stream, 1027, [0, 0, 0]));
}

#[test]
fn misaligned_runs_stay_within_their_slices() {
    each_device(|stream| patterns::runs::<f32>(stream, 259, [1, 2, 3]));
}

#[test]
fn negative_and_wide_strides_are_followed() {
    each_device(|stream| patterns::reversed::<i64>(stream, 260));
    each_device(|stream| patterns::strided::<i16>(stream, 9, 35));
}

#[test]
fn rows_and_columns_are_broadcast() {
    each_device(|stream| patterns::broadcast::<f32>(stream, 9, 68));
    each_device(|stream| patterns::broadcast::<f32>(stream, 70, 3));
}

#[test]
fn transposes_fill_partial_tiles() {
    each_device(|stream| patterns::permuted::<f32>(stream, &[67, 45], &[1, 0]));
    each_device(|stream| patterns::permuted::<Complex64>(stream, &[2, 35, 33], &[0, 2, 1]));
}

#[test]
fn stencils_write_only_the_interior() {
    each_device(|stream| patterns::stencil::<i64>(stream, &[37, 70]));
    each_device(|stream| patterns::stencil::<f32>(stream, &[11, 9, 36]));
}

#[test]
fn a_shift_in_place_does_not_race() {
    each_device(|stream| {
        let mut host = noise(&[700], 1);
        let mut a = upload::<i32>(stream, &host)?;
        a.slice_assign(s![1..], a.slice(s![..-1]));
        let old = host.clone();
        host.slice_mut(s![1..]).assign(&old.slice(s![..-1]));
        assert_holds(&a, &host);
        Ok(())
    });
}

#[test]
fn whole_reductions_combine_their_groups() {
    each_device(|stream| patterns::sum::<f32>(stream, &[77], None));
    each_device(|stream| patterns::sum::<f32>(stream, &[40_003], None));
    each_device(|stream| patterns::extremes::<i16>(stream, &[40_003], None));
}

#[test]
fn long_and_short_rows_are_reduced() {
    each_device(|stream| patterns::sum::<i64>(stream, &[5, 1031], Some(1)));
    each_device(|stream| patterns::sum::<i64>(stream, &[301, 3], Some(1)));
    each_device(|stream| patterns::extremes::<i64>(stream, &[3, 2], Some(1)));
    each_device(|stream| patterns::extremes::<f32>(stream, &[9, 70], Some(1)));
}

#[test]
fn columns_and_middle_axes_are_reduced() {
    each_device(|stream| patterns::sum::<f32>(stream, &[131, 70], Some(0)));
    each_device(|stream| patterns::sum::<Complex64>(stream, &[5003, 3], Some(0)));
    each_device(|stream| patterns::extremes::<u8>(stream, &[3, 41, 19], Some(1)));
}

#[test]
fn a_row_reads_its_own_reductions() {
    each_device(|stream| patterns::normalised_rows::<f32>(stream, 5, 300));
}
