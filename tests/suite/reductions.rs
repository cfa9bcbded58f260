//! Reductions of a whole array and along each axis.

use ndarray::{Array1, ArrayD, array};
use offload_array::Real;
use offload_array::prelude::*;

use crate::patterns::{self, extremes_of, sum_of};
use crate::samples::{
    Random, Sample, Wide, assert_bits, assert_holds, assert_near, assert_same, counts, fractions, noise, upload,
};
use crate::support::{
    Outcome, assert_panics, cases, cost_of, each_device, each_device_alone, each_of, flushes_subnormals, lacks,
};

const LENGTHS: [usize; 14] = [1, 2, 3, 31, 32, 33, 255, 256, 257, 1025, 4096, 4097, 65_537, 400_003];

const MATRICES: [[usize; 2]; 10] =
    [[1, 70], [70, 1], [7, 5], [33, 65], [3, 100_003], [100_003, 3], [17, 4099], [4099, 17], [512, 640], [601, 599]];

#[test]
fn whole_sums_count_each_element_once() {
    each_device(|stream| {
        for len in LENGTHS {
            patterns::sum::<u8>(stream, &[len], None)?;
            patterns::sum::<f32>(stream, &[len], None)?;
            patterns::sum::<Complex64>(stream, &[len], None)?;
        }
        Ok(())
    });
}

#[test]
fn whole_extremes_are_the_first_of_their_ties() {
    each_device(|stream| {
        LENGTHS.into_iter().try_for_each(|len| patterns::extremes::<u8>(stream, &[len], None))?;
        LENGTHS.into_iter().try_for_each(|len| patterns::extremes::<f32>(stream, &[len], None))
    });
}

#[test]
fn rows_and_columns_of_awkward_matrices_are_summed() {
    each_device(|stream| {
        for (shape, axis) in MATRICES.into_iter().flat_map(|shape| [(shape, Some(0)), (shape, Some(1))]) {
            patterns::sum::<u8>(stream, &shape, axis)?;
            patterns::sum::<f32>(stream, &shape, axis)?;
            patterns::sum::<Complex64>(stream, &shape, axis)?;
        }
        Ok(())
    });
}

#[test]
fn rows_and_columns_of_awkward_matrices_give_their_extremes() {
    each_device(|stream| {
        for shape in MATRICES {
            patterns::extremes::<f32>(stream, &shape, Some(0))?;
            patterns::extremes::<f32>(stream, &shape, Some(1))?;
        }
        Ok(())
    });
}

/// The CPU device has loops of its own for each width.
#[test]
fn the_host_locates_the_first_extreme_of_any_type_and_view() {
    fn check<T: Sample + Real>(stream: &Stream) -> Outcome {
        let first = |lane: &mut dyn Iterator<Item = &T>, sign: f64| {
            let keys = lane.map(|own| own.to_f64().filter(|own| !own.is_nan()).map_or(f64::INFINITY, |own| sign * own));
            (0..).zip(keys).fold((0, f64::NEG_INFINITY), |best, own| if own.1 > best.1 { own } else { best }).0
        };
        let mut random = Random(5);
        for columns in [3, 15, 16, 17, 31, 32, 63, 64, 65, 200, 17_000, 40_000] {
            let (rare, zeros) = ([f64::NAN, 120.0, 120.0, -120.0, -120.0], [0.0, -0.0, 1.0, -1.0]);
            let host = ArrayD::from_shape_simple_fn(vec![9, columns], || {
                let own = if random.below(columns) < 2 { random.pick(&rare) } else { random.pick(&zeros) };
                T::narrow(Wide::Parts(own, 0.0))
            });
            let a = stream.array(&host)?;
            for cut in [s![.., ..], s![..;-1, ..;-1], s![.., 1..]] {
                for (a, host) in [(a.slice(cut), host.slice(cut)), (a.slice(cut).t(), host.slice(cut).reversed_axes())]
                {
                    let whole = [1.0, -1.0].map(|sign| first(&mut host.iter(), sign));
                    assert_eq!([a.argmax().item()?, a.argmin().item()?], whole);
                    for axis in [Axis(0), Axis(1)] {
                        assert_same(&a.argmax_axis(axis), &host.map_axis(axis, |lane| first(&mut lane.iter(), 1.0)));
                        assert_same(&a.argmin_axis(axis), &host.map_axis(axis, |lane| first(&mut lane.iter(), -1.0)));
                    }
                }
            }
        }
        Ok(())
    }
    let types = [check::<u8>, check::<i8>, check::<i16>, check::<u32>, check::<f32>, check::<i64>, check::<f64>];
    each_of(Backend::Cpu, |stream| types.iter().try_for_each(|check| check(stream)));
}

#[test]
fn a_middle_axis_is_reduced() {
    each_device(|stream| {
        for shape in [[2, 3, 4], [33, 130, 67], [2, 70_001, 3], [20_001, 3, 5]] {
            patterns::sum::<f32>(stream, &shape, Some(1))?;
            patterns::extremes::<u8>(stream, &shape, Some(1))?;
        }
        Ok(())
    });
}

#[test]
fn views_are_reduced_in_their_logical_order() {
    each_device(|stream| {
        let host = counts(&[520, 644], 1);
        let x = upload::<f32>(stream, &host)?;
        let row = host.slice(s![3, ..]);
        let views = [
            (x.t(), host.t()),
            (x.slice(s![1..-1, 1..-2]), host.slice(s![1..-1, 1..-2]).into_dyn()),
            (x.slice(s![..;-1, ..;-3]), host.slice(s![..;-1, ..;-3]).into_dyn()),
            (x.slice(s![3, ..]).broadcast([70, 644])?, row.broadcast([70, 644]).unwrap().into_dyn()),
        ];
        for (view, host) in &views {
            for axis in [None, Some(0), Some(1)] {
                sum_of(view, host, axis);
                extremes_of(view, host, axis)?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_run_may_start_at_any_alignment() {
    each_device(|stream| {
        let host = counts(&[300_020], 1);
        let x = upload::<u8>(stream, &host)?;
        for start in [1, 3, 8, 15, 16] {
            sum_of(&x.slice(s![start..]), &host.slice(s![start..]).into_dyn(), None);
        }
        Ok(())
    });
}

#[test]
fn rows_of_any_length_read_their_own_reductions() {
    each_device(|stream| MATRICES.into_iter().try_for_each(|[m, n]| patterns::normalised_rows::<i32>(stream, m, n)));
}

/// They are too many to be a step of a merged launch, so a GPU folds each with a team of one warp or of several.
#[test]
fn many_long_rows_read_their_own_reductions() {
    each_device(|stream| {
        for columns in [8192, 1500, 300].into_iter().take(cases(stream, [1, 3, 1]) as usize) {
            let host = noise(&[1_200_000 / columns + 1, columns], 4).mapv(|own| (own % 100) as f32);
            let (a, mut expected) = (stream.array(&host)?, host.clone());
            let below = &a - a.over(1).keepdims().max();
            for mut row in expected.rows_mut() {
                row -= row.fold(f32::MIN, |most, &own| most.max(own));
                row -= row.sum();
            }
            let result = &below - below.over(1).keepdims().sum();
            drop(below);
            assert_same(&result, &expected);
        }
        Ok(())
    });
}

#[test]
fn a_reduction_is_broadcast_back_along_the_right_axis() {
    each_device(|stream| {
        // A square matrix lets a row's result be mistaken for a column's.
        let host = counts(&[96, 96], 1);
        let x = upload::<i32>(stream, &host)?;
        assert_holds(&(&x - x.sum_axis(Axis(1))), &(&host - &host.sum_axis(Axis(1))));
        assert_holds(&(&x - x.sum_axis(Axis(0))), &(&host - &host.sum_axis(Axis(0))));
        let upside_down = host.sum_axis(Axis(1)).slice_move(s![..;-1, NewAxis]).into_dyn();
        assert_holds(&(&x - x.sum_axis(Axis(1)).slice(s![..;-1, NewAxis])), &(&host - &upside_down));
        assert_holds(&(&x - x.sum()), &(&host - host.sum()));
        assert_eq!(i64::from(x.sum_axis(Axis(1)).sum().item()?), host.sum());
        Ok(())
    });
}

#[test]
fn extremes_start_from_each_types_own_limits() {
    each_device(|stream| {
        macro_rules! check {
            ($($type:ty),*) => {$(
                let (low, high) = (<$type>::MIN, <$type>::MAX);
                let x = stream.array(&array![[low, low, low], [high, high, high], [1 as $type, high, low]])?;
                let (min, max) = (x.min_axis(Axis(1)), x.max_axis(Axis(1)));
                let (argmin, argmax) = (x.argmin_axis(Axis(1)), x.argmax_axis(Axis(1)));
                stream.flush()?;
                assert_bits(&min, &[low, high, low]);
                assert_bits(&max, &[low, high, high]);
                assert_bits(&argmin, &[0, 0, 2]);
                assert_bits(&argmax, &[0, 0, 1]);
            )*};
        }
        check!(i8, i16, i32, i64, u8, u16, u32, u64, f32);
        if !lacks::<f64>(stream) {
            check!(f64);
        }
        Ok(())
    });
}

#[test]
fn the_first_nan_wins_wherever_it_lies() {
    each_device(|stream| {
        for first in [0, 1, 77_777, 300_005] {
            let mut host = fractions(&[300_007], 1).mapv(|value| value as f32);
            (host[2], host[3], host[first], host[300_006]) = (f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::NAN);
            let x = stream.array(&host)?;
            let (min, max, argmin, argmax) = (x.min(), x.max(), x.argmin(), x.argmax());
            stream.flush()?;
            assert!(min.item()?.is_nan() && max.item()?.is_nan());
            assert_eq!([argmin.item()?, argmax.item()?], [first as i64; 2]);
        }
        Ok(())
    });
}

#[test]
fn products_wrap_and_multiply_complex_numbers() {
    each_device(|stream| {
        let odd = counts(&[300_007], 1).mapv(|value| 2 * value + 1);
        assert_eq!(stream.array(&odd)?.product().item()?, odd.fold(1_i64, |product, &x| product.wrapping_mul(x)));
        assert_bits(&stream.array(&array![[1.5_f32, -2.0], [4.0, 0.0]])?.product_axis(Axis(0)), &[6.0, -0.0]);
        assert_eq!(stream.array(&[Complex32::new(1.0, 1.0); 10])?.product().item()?, Complex32::new(0.0, 32.0));
        Ok(())
    });
}

#[test]
fn means_divide_by_the_reduced_length() {
    each_device(|stream| {
        let x = stream.array(&array![[1.0_f32, 2.0, 6.0], [3.0, 4.0, 8.0]])?;
        assert_same(&x.mean(), &ndarray::arr0(4.0));
        assert_bits(&x.mean_axis(Axis(0)), &[2.0, 3.0, 7.0]);
        assert_bits(&x.mean_axis(Axis(1)), &[3.0, 5.0]);
        assert_eq!(x.to_complex(-&x).mean().item()?, Complex32::new(4.0, -4.0));
        Ok(())
    });
}

#[test]
fn any_all_and_count_nonzero_notice_a_single_element() {
    each_device(|stream| {
        for at in [None, Some(0), Some(150_001), Some(300_006)] {
            let mask = stream.array(&Array1::from_shape_fn(300_007, |index| Some(index) == at))?;
            let (any, all, count) = (mask.any(), (!&mask).all(), mask.count_nonzero());
            stream.flush()?;
            assert_eq!((any.item()?, all.item()?, count.item()?), (at.is_some(), at.is_none(), at.is_some().into()));
        }
        let tiny = if flushes_subnormals(stream)? { f32::MIN_POSITIVE } else { 1e-44 };
        let x = stream.array(&array![[0.0, -0.0, 0.0], [0.0, f32::NAN, 0.0], [tiny, 2.0, -1.0]])?;
        assert_bits(&x.count_nonzero_axis(Axis(1)), &[0, 1, 3]);
        assert_bits(&x.cast::<bool>().any_axis(Axis(1)), &[false, true, true]);
        assert_bits(&x.cast::<bool>().all_axis(Axis(1)), &[false, false, true]);
        Ok(())
    });
}

#[test]
fn an_empty_axis_gives_the_identity_or_is_refused() {
    each_device(|stream| {
        let none = stream.zeros::<i32>([0, 3])?;
        assert_bits(&none.product_axis(Axis(0)), &[1; 3]);
        assert_bits(&none.count_nonzero_axis(Axis(0)), &[0; 3]);
        assert_eq!((none.greater(0).any().item()?, none.greater(0).all().item()?), (false, true));
        assert_bits(&none.max_axis(Axis(1)), &[]);
        assert_panics(|| none.min_axis(Axis(0)), &["min", "[0, 3]"]);
        assert_panics(|| none.argmax(), &["argmax", "[0, 3]"]);
        Ok(())
    });
}

#[test]
fn a_single_element_is_its_own_reduction() {
    each_device(|stream| {
        let point = stream.array(&ndarray::arr0(-2.5_f32))?;
        assert_eq!((point.sum().item()?, point.max().item()?, point.argmin().item()?), (-2.5, -2.5, 0));
        Ok(())
    });
}

#[test]
fn sums_are_trees_and_repeat_bit_for_bit() {
    each_device(|stream| {
        // Added one by one in `f32`, these drift by several percent.
        let tenths = stream.array(&vec![0.1_f32; 6_000_000])?;
        assert_near(tenths.sum().item()?, 600_000.0, 4e-6);
        assert_near(tenths.reshape([2, 3_000_000])?.sum_axis(Axis(1)).get([1])?, 300_000.0, 4e-6);
        assert_near(tenths.reshape([60_000, 100])?.sum_axis(Axis(0)).to_vec()?[99], 6000.0, 4e-6);

        let x = stream.array(&fractions(&[1_000_003], 1).mapv(|value| value as f32))?;
        let first = x.sum().item()?;
        (0..10).for_each(|_| assert_bits(&x.sum(), &[first]));
        Ok(())
    });
}

#[test]
fn a_reduction_fuses_its_producer_and_stays_on_the_device() {
    each_device_alone(|stream| {
        let host = counts(&[1 << 19], 1);
        let x = stream.array(&host)?;
        let mut result = None;
        let cost = cost_of(stream, || {
            result = Some((&x * &x + 1).sum());
            Ok(())
        })?;
        let most = if stream.device().backend() == Backend::Cpu { 1 } else { 2 };
        assert!(cost.kernels <= most && cost.bytes_down == 0 && cost.extra_bytes < 1 << 18, "{cost:?}");
        assert_eq!(result.unwrap().item()?, (&host * &host + 1).sum());
        Ok(())
    });
}

#[test]
fn a_sum_of_negative_zeros_is_negative_and_of_nothing_positive() {
    each_device(|stream| {
        assert_bits(&stream.array(&[-0.0_f32; 3])?.sum(), &[-0.0]);
        assert_bits(&stream.array(&[0.0_f32; 0])?.sum(), &[0.0]);
        Ok(())
    });
}
