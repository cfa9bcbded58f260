//! Shapes, sets and indexing.

use ndarray::{MeshIndex, Slice};
use offload_array::prelude::*;
use offload_array::{broadcast_arrays, f16, meshgrid};

use super::compare;

#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn views_have_their_namesakes_shapes() {
    compare(|c| {
        let (a, u, v) = (c.floats("a", &[4, 1, 6, 5])?, c.floats("u", &[3])?, c.floats("v", &[2])?);
        c.check("a.squeeze()", a.squeeze())?;
        c.check("np.moveaxis(a, (0, -1), (2, 0))", a.moveaxis([0, -1], [2, 0]))?;
        c.check("np.moveaxis(a, 0, -1)", a.moveaxis(0, -1))?;
        c.check("np.split(a, 3, 2)[2]", a.split(Axis(2), 3).remove(2))?;
        c.check("np.split(a, [1, 1, 4], 3)[2]", a.split(Axis(3), &[1, 1, 4]).remove(2))?;
        c.check("a[:, :, 4]", a.unstack(Axis(2)).remove(4))?;
        c.check("a[..., 3:0:-2]", a.slice_axis(Axis(3), Slice::from(1..4).step_by(-2)))?;
        c.check("a[0, 0, :, 3]", a.slice(s![0, 0, .., ..]).column(3))?;
        for offset in [0, 2, -3, 5, -9] {
            c.check(format!("np.linalg.diagonal(a, offset={offset})"), a.diagonal(offset))?;
            c.check(format!("np.eye(4, 6, {offset})"), c.stream.eye_with_offset::<u8>([4, 6], offset)?)?;
        }
        for (name, indexing) in [("xy", MeshIndex::XY), ("ij", MeshIndex::IJ)] {
            for (k, grid) in meshgrid(&[&u, &v, &u], indexing)?.into_iter().enumerate() {
                c.check(format!("np.meshgrid(u, v, u, indexing='{name}')[{k}]"), grid)?;
            }
        }
        c.check("np.broadcast_arrays(u[:, None], v)[1]", broadcast_arrays(&[&u.insert_axis(Axis(1)), &v])?.remove(1))?;
        c.check("windows(a[::-1], (2, 1, 3, 5))", a.flip(Axis(0)).windows([2, 1, 3, 5]))?;
        c.check("np.repeat(a, [2, 0, 1, 3], 0)", a.repeat_each(Axis(0), &[2, 0, 1, 3])?)
    });
}

#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn sets_and_greatest_elements_are_found() {
    compare(|c| {
        let (wild, empty) = (c.awkward("wild", &[30, 20], 9)?, c.floats("empty", &[0, 2])?);
        for (name, array) in [("wild.T", wild.t()), ("empty", empty.clone()), ("wild[0, 0]", wild.slice(s![0, 0]))] {
            let (found, call) = (array.unique()?, format!("np.unique({name}, True, True, True)"));
            c.check(format!("{call}[0]"), found.values)?;
            for (k, own) in (1..).zip([found.indices, found.inverse, found.counts]) {
                c.check(format!("{call}[{k}]"), own)?;
            }
        }
        c.check("np.isin(wild, wild[:3])", wild.isin(wild.slice(s![..3, ..])))?;
        c.check("np.isin(wild, empty)", wild.isin(&empty))?;

        let (long, ties) = (c.awkward("long", &[2, 9001, 3], 5000)?, c.integers("ties", &[20_011], 0..3000)?);
        for (name, array, axis, k) in
            [("long", &long, 1, 9), ("wild", &wild, 0, 30), ("wild", &wild, 1, 1), ("wild", &wild, 1, 0)]
        {
            let ((values, places), order) =
                (array.top_k(Axis(axis), k), format!("falling({name}, {axis}).take(range({k}), {axis})"));
            c.check(format!("np.take_along_axis({name}, {order}, {axis})"), values)?;
            c.check(order, places)?;
        }
        c.check("falling(ties, 0)[:40]", ties.top_k(Axis(0), 40).1)
    });
}

#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn points_are_picked_and_written() {
    compare(|c| {
        let (a, values) = (c.floats("a", &[5, 6, 2])?, c.awkward("values", &[40, 6, 2], 60)?);
        let (i, j, loose) =
            (c.integers("i", &[40], 0..5)?, c.integers("j", &[3, 1], 0..6)?, c.integers("loose", &[2, 9], -3..9)?);
        c.check("a[i, j]", a.select_points(&[&i, &j]))?;
        c.check("a[::-1, ::-1, ::-1][i, j]", a.reverse().select_points(&[&i, &j]))?;
        c.check("a[::-1][i, j]", (&a * 1.0).flip(Axis(0)).select_points(&[&i, &j]))?;
        c.check("a.swapaxes(0, 1)[j, i]", a.permuted_axes([1, 0, 2]).select_points(&[&j, &i]))?;
        c.check(
            "np.where(((loose >= 0) & (loose < 6))[..., None], a[:, loose % 6], 9)",
            a.select_or(Axis(1), &loose, 9.0),
        )?;
        c.check("np.full((5, 2, 9, 2), 9)", a.slice(s![.., ..0, ..]).select_or(Axis(1), &loose, 9.0))?;
        c.check("np.unravel_index(i * 5, (2, 3, 4))[1]", (&i * 5).unravel_index([2, 3, 4]).remove(1))?;
        let changed = |change: &dyn Fn(&mut OffloadArray<f32>)| {
            let mut copy = a.clone();
            change(&mut copy);
            copy
        };
        c.check(
            "at(assign, a, (i, j), values[:, 0])",
            changed(&|a| a.put_points(&[&i, &j], values.slice(s![.., 0, ..]))),
        )?;
        c.check("at(np.minimum.at, a, i, values)", changed(&|a| a.scatter_min(Axis(0), &i, &values)))?;
        c.check(
            "at(np.maximum.at, a, (slice(1, 4), i, 0), values[:, :3, 0].T)",
            changed(&|a| {
                a.slice_mut(s![1..4, .., 0]).scatter_max(Axis(1), &i, values.slice(s![.., ..3, 0]).t());
            }),
        )?;
        let (mut bytes, mut wide, mut halves) = (c.stream.zeros::<i8>(5)?, c.stream.zeros::<i64>(5)?, a.cast::<f16>());
        let terms = c.integers("terms", &[40], -100..100)?;
        bytes.scatter_min(Axis(0), &i, terms.cast::<i8>());
        wide.scatter_max(Axis(0), &i, &terms);
        halves.scatter_max(Axis(0), &i, values.cast::<f16>());
        c.check("at(np.minimum.at, np.zeros(5), i, terms)", bytes)?;
        c.check("at(np.maximum.at, np.zeros(5), i, terms)", wide)?;
        c.check("at(np.maximum.at, a, i, values)", halves)?;

        let (mask, rows) = (a.greater(0.0), a.slice(s![.., 0, 0]).less(1.0));
        let (packed, packed_rows) = (a.filter(&mask)?.reverse(), a.filter(&rows)?.slice(s![.., ..1, ..]));
        c.check("at(assign, a, a > 0, a[a > 0][::-1])", changed(&|a| a.assign_packed(&mask, &packed)))?;
        c.check(
            "at(assign, a, a[:, 0, 0] < 1, a[a[:, 0, 0] < 1][:, :1])",
            changed(&|a| a.assign_packed(&rows, &packed_rows)),
        )?;
        c.check("at(assign, a, a[:, 0, 0] < 1, [7, 8])", changed(&|a| a.assign_packed(&rows, &[7.0, 8.0])))
    });
}
