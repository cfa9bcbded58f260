//! Bad ranges, weights and lengths, and writes that would be lost.

use ndarray::{SliceInfoElem, array};
use offload_array::Extent;
use offload_array::prelude::*;

use crate::support::{assert_panics, assert_refused, each_device};

#[test]
fn bad_ranges_filters_and_points_are_named() {
    each_device(|stream| {
        let (mut v, m) = (stream.arange(0.0_f32, 4.0, 1.0)?, stream.zeros::<f32>([2, 3])?);
        assert_panics(|| v.histogram(0, 0..1), &["0 bins", "from 1 to"]);
        assert_panics(|| v.histogram(5, 1.0..f64::NAN), &["empty or not finite"]);
        assert_panics(|| v.histogram(100, 1e9..1e9 + 1.0), &["f32 cannot tell their edges apart"]);
        assert_panics(|| m.convolve(&v, Extent::Same), &["[2, 3]", "[4]", "as many axes"]);
        assert_panics(|| m.convolve(m.t(), Extent::Valid), &["at least as long on every axis"]);
        assert_panics(|| v.correlate(v.slice(s![..0]), Extent::Full), &["there must be a weight"]);
        assert_panics(|| v.interp(&v, &[1.0]), &["[4]", "[1]", "one length"]);
        assert_panics(|| v.sample(&[&v, &v]), &["from 1 to 1 coordinates"]);
        assert_panics(|| v.split(Axis(0), 3), &["no 3 equal parts"]);
        assert_panics(|| v.split(Axis(0), &[3, 1]), &["[3, 1] must rise"]);
        assert_panics(|| v.nrows(), &["two axes"]);
        assert_refused(v.interp(v.reverse(), &v).to_vec(), &["`xp` must rise"]);
        assert_refused(m.select_points(&[&[0], &[3]]).to_vec(), &["3", "axis 1"]);
        assert_refused(stream.array(&[6])?.unravel_index([2, 3])[0].to_vec(), &["6"]);
        assert_refused(v.repeat_each(Axis(0), &[1, -1, 1, 1]), &["negative"]);
        v.assign_packed(v.greater(0.5), &[1.0, 2.0]);
        assert_refused(v.to_vec(), &["there are 2", "another number of true elements"]);
        Ok(())
    });
}

#[test]
fn bound_arrays_vectors_of_cuts_and_host_indices_need_no_detour() {
    each_device(|stream| {
        let mut host = [1, 2, 3];
        let mut bound = stream.bind(&mut host)?;
        bound += 10;
        let cuts = vec![SliceInfoElem::from(1..)];
        bound.slice_mut(&cuts).fill(0);
        assert_eq!(bound.select(Axis(0), &array![2_i64, 0]).to_vec()?, [0, 11]);
        Ok(())
    });
}

#[cfg(debug_assertions)]
#[test]
fn a_write_to_a_slice_that_is_dropped_unread_is_warned_of() -> crate::support::Outcome {
    use crate::process::{is_child, rerun};

    let lost_line = line!() + 6;
    if is_child() {
        let mut a = Device::cpu().new_stream()?.zeros::<f32>([4, 3])?;
        let mut read = a.slice(s![..2, ..]);
        read += 1.0;
        for _ in 0..3 {
            a.slice(s![1.., ..]).fill(9.0);
        }
        a.slice_mut(s![0, ..]).fill(2.0);
        a.row_mut(1).fill(read.sum().item()?);
        let mut orphan = (&a * 2.0).row(0);
        orphan.fill(1.0);
        return Ok(());
    }
    let output = rerun("misuse::a_write_to_a_slice_that_is_dropped_unread_is_warned_of")?.output()?;
    let errors = String::from_utf8(output.stderr)?;
    assert!(output.status.success() && errors.lines().count() == 1, "{errors}");
    crate::support::assert_mentions(&errors, &[&format!("misuse.rs:{lost_line}:"), "is lost", "slice_mut"]);
    Ok(())
}
