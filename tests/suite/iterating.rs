//! Loops on the device: they give what plain loops do, at a cost that does not grow with their steps.

mod misuse;
mod random;

use std::sync::{Arc, Mutex};

use ndarray::Array2;
use offload_array::portable::{Buf, BufMut, Portable};
use offload_array::prelude::*;
use offload_array::{Error, Result};

use crate::invoke::kernel;
use crate::samples::counts;
use crate::support::{
    Outcome, allow_bytes, assert_refused, bytes_in_use, cost_of, cpu_alone, each_device, each_device_alone, merges,
};

type Array = OffloadArray<i64>;

#[test]
fn a_range_of_any_kind_gives_its_indices() {
    each_device(|stream| {
        let digits = |i: &Array, all: Array| Ok(all * 100 + i);
        let zero = || stream.zeros::<i64>(());
        assert_eq!(stream.iterate(1..4, zero()?, digits)?.item()?, 10_203);
        assert_eq!(stream.iterate(7_usize..=8, zero()?, digits)?.item()?, 708);
        assert_eq!(stream.iterate(-2_i8..1, zero()?, digits)?.item()?, -20_100);
        assert_eq!(stream.iterate(1_i64 << 40..=1 << 40, zero()?, digits)?.item()?, 1 << 40);
        assert_eq!(stream.iterate(5..5, zero()? + 3, |_, _| unreachable!())?.item()?, 3);
        assert_refused(stream.iterate(0.., zero()?, digits), &["needs a start and an end", file!()]);
        Ok(())
    });
}

#[test]
fn arrays_of_a_state_may_swap_repeat_and_be_constants() {
    each_device(|stream| {
        let (fixed, pair) = (stream.array(&[7_i64, 8])?, |a: i64| stream.array(&[a, -a]));
        let first =
            ([pair(1)?, pair(2)?, pair(3)?], vec![pair(4)?, pair(5)?], fixed.clone(), stream.zeros::<f32>([0, 2])?);
        let kept = first.clone();
        let ([a, b, c], rest, mut marked, empty) =
            stream.iterate(0..3, first, |i, ([a, b, c], mut rest, mut marked, empty)| {
                rest[0] += &marked;
                rest[1] = rest[0].clone();
                marked = fixed.clone();
                marked.put(Axis(0), i % 2, i);
                Ok(([b, a.reverse(), c], rest, marked, empty + 1.0))
            })?;
        assert_eq!([a.to_vec()?, b.to_vec()?, c.to_vec()?], [[-2, 2], [1, -1], [3, -3]]);
        assert_eq!([rest[0].to_vec()?, rest[1].to_vec()?, marked.to_vec()?], [[18, 13], [18, 13], [2, 8]]);
        marked.fill(0);
        assert_eq!((empty.shape(), fixed.to_vec()?, kept.0[0].to_vec()?), (&[0, 2][..], vec![7, 8], vec![1, -1]));
        let constant = stream.iterate(0..2, marked, |_, mut x| {
            x.slice_assign(s![0], 1);
            Ok(fixed.clone())
        })?;
        assert_eq!((constant.to_vec()?, fixed.to_vec()?), (vec![7, 8], vec![7, 8]));
        Ok(())
    });
}

#[test]
fn nested_loops_fill_a_table_in_place() {
    each_device_alone(|stream| {
        let mut host: Array2<i64> = counts(&[70, 70], 3).into_dimensionality()?;
        let mut table = Some(stream.array(&host)?);
        let cost = cost_of(stream, || {
            table = Some(stream.iterate(1..20, table.take().unwrap(), |i, t| {
                stream.iterate(1..70, t, |j, mut t| {
                    let best = t.block_at(&[&(i - 1), j], [1, 1]).minimum(t.block_at(&[i, &(j - 1)], [1, 1]));
                    t.assign_at(&[i, j], t.block_at(&[i, j], [1, 1]) + best);
                    Ok(t)
                })
            })?);
            Ok(())
        })?;
        for (i, j) in (1..20).flat_map(|i| (1..70).map(move |j| (i, j))) {
            host[[i, j]] += host[[i - 1, j]].min(host[[i, j - 1]]);
        }
        assert_eq!(table.unwrap().to_ndarray()?, host.into_dyn());
        assert!(cost.kernels <= 19 * 70 && cost.compiles <= 3 && cost.extra_bytes < 1000, "{cost:?}");
        assert!(!merges() || cost.launches <= cost.kernels / 2, "{cost:?}");
        Ok(())
    });
}

#[test]
fn a_row_that_is_read_before_a_write_costs_no_copy_of_the_matrix() {
    each_device_alone(|stream| {
        let mut host: Array2<i64> = counts(&[300, 300], 4).into_dimensionality()?;
        let mut matrix = Some(stream.array(&host)?);
        let cost = cost_of(stream, || {
            matrix = Some(stream.iterate(0..20, matrix.take().unwrap(), |i, mut m| {
                let (upper, lower) = (m.select(Axis(0), i), m.select(Axis(0), 299 - i));
                m.put(Axis(0), i, lower);
                m.put(Axis(0), 299 - i, upper);
                Ok(m)
            })?);
            Ok(())
        })?;
        (0..20).for_each(|i| (0..300).for_each(|j| host.swap([i, j], [299 - i, j])));
        assert_eq!(matrix.unwrap().to_ndarray()?, host.into_dyn());
        assert!(cost.extra_bytes < 20_000, "{cost:?}");
        Ok(())
    });
}

#[test]
fn a_captured_row_of_the_state_costs_no_copy_of_the_matrix() {
    each_device_alone(|stream| {
        let mut host: Array2<i64> = counts(&[300, 300], 4).into_dimensionality()?;
        let mut matrix = Some(stream.array(&host)?);
        let cost = cost_of(stream, || {
            matrix = Some(stream.iterate(0..3, matrix.take().unwrap(), |_, m| {
                let first = m.index_axis(Axis(0), 0);
                stream.iterate(0..4, m, move |i, mut m| {
                    m.put(Axis(0), i, m.select(Axis(0), i) + first);
                    Ok(m)
                })
            })?);
            Ok(())
        })?;
        for _ in 0..3 {
            let first = host.row(0).to_owned();
            host.slice_mut(s![..4, ..]).rows_mut().into_iter().for_each(|mut row| row += &first);
        }
        assert_eq!(matrix.unwrap().to_ndarray()?, host.into_dyn());
        assert!(cost.extra_bytes < 20_000, "{cost:?}");
        Ok(())
    });
}

#[test]
fn a_body_leaves_other_work_on_its_constants_whole() {
    each_device(|stream| {
        let ones = stream.ones::<i64>(8192)?;
        let (counted, first) = (ones.cumsum(Axis(0)), (stream.zeros::<i64>(8192)?, stream.zeros::<i64>(0)?));
        let (sum, empty) = stream.iterate(0..2, first, |i, (sum, _)| {
            let mut marked = ones;
            marked.put(Axis(0), i, 5);
            Ok((&sum + marked + &counted, sum.slice(s![..0])))
        })?;
        assert_eq!((sum.slice(s![..3]).to_vec()?, counted.get([9])?, empty.to_vec()?), (vec![8, 10, 8], 10, vec![]));
        Ok(())
    });
}

#[test]
fn memory_and_compiles_do_not_grow_with_the_steps() {
    each_device_alone(|stream| {
        let (weights, before) = (stream.array(&counts(&[16, 16], 1))?, bytes_in_use(stream)?);
        let cost = |steps: usize, len: usize| {
            cost_of(stream, || {
                let first = (stream.ones::<i64>([len, 16])?, stream.zeros::<i64>(())?);
                let step = |i: &Array, (x, sum): (Array, Array)| Ok(((x.dot(&weights) + i) % 1001, sum + x.max()));
                Ok(stream.iterate(0..steps, first, step)?.1.eval()?)
            })
        };
        for (steps, len) in [(300, 4), (4, 20_000)] {
            let (few, many) = (cost(steps, len)?, cost(10 * steps, len)?);
            assert!(many.extra_bytes <= few.extra_bytes + 1000 && many.compiles <= 2, "{few:?} {many:?}");
        }
        assert_eq!(bytes_in_use(stream)?, before);
        Ok(())
    });
}

#[test]
fn a_body_takes_routines_and_hundreds_of_operations() {
    each_device(|stream| {
        let (other, weights) = (stream.device().new_stream()?, stream.array(&counts(&[12, 12], 2))?);
        let foreign = other.array(&counts(&[12], 3))? * 2;
        let step = |i: &Array, mut x: Array| -> Result<Array> {
            x = (&foreign + x.dot(&weights).cumsum(Axis(0)) + i).rem_floor(101).sort(Axis(0));
            x.scatter_add(Axis(0), &[1, 1, 5], &[1, 2, 3]);
            for _ in 0..200 {
                x = (x * 3 + 1) % 1009;
            }
            x.eval()?;
            stream.flush()?;
            x.to_stream(stream)
        };
        let first = stream.array(&counts(&[12], 4))?;
        let plain = (0..4).try_fold(first.clone(), |x, i| step(&stream.full((), i)?, x))?;
        assert_eq!(stream.iterate(0..4, first, step)?.to_vec()?, plain.to_vec()?);
        Ok(())
    });
}

#[test]
fn each_step_launches_a_users_kernels() {
    each_device(|stream| {
        let (add, bytes) = (kernel(stream, "add_reversed")?, kernel(stream, "bytes")?);
        let trade = Portable::new("trade", |k, (a, b, by): (BufMut<i32>, BufMut<i32>, Buf<i32>)| {
            let (i, old) = (k.global_id(0), a.get(k.global_id(0)));
            a.set(i, b.get(i) + by.get(i));
            b.set(i, old);
        })?;
        let step = |(mut a, mut b, mut flags): (OffloadArray<i32>, OffloadArray<i32>, OffloadArray<bool>)| {
            let before = a.clone();
            // SAFETY: each kernel touches as many elements as it is told, and every argument has so many.
            unsafe {
                stream.invoke(&add, Launch::global([3]), (&mut a, &before, 3))?;
                stream.invoke(&add, Launch::global([2]), (&mut b.slice_mut(s![1..]), &[10, 20], 2))?;
                stream.invoke(&bytes, Launch::global([3]), (&mut flags, 3))?;
            }
            stream.run(&trade, Launch::global([3]), (&mut a, &mut b, &flags.cast::<i32>()))?;
            Ok((a - before, b, flags))
        };
        let first = (stream.array(&[1, 2, 3])?, stream.array(&[4, 5, 6])?, stream.zeros(3)?);
        let plain = (0..5).try_fold(first.clone(), |state, _| step(state))?;
        let last = stream.iterate(0..5, first, |_, state| step(state))?;
        assert_eq!((last.0.to_vec()?, last.1.to_vec()?), (plain.0.to_vec()?, plain.1.to_vec()?));
        assert_eq!(last.2.to_vec()?, [false, true, true]);
        Ok(())
    });
}

#[test]
fn a_rust_kernel_runs_at_each_step_until_it_fails() {
    cpu_alone(|stream| {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let source = Source::new().rust("note", move |args| {
            let (index,): (&[i64],) = args.unpack()?;
            log.lock().unwrap().push(index[0]);
            if index[0] == 3 { Err("enough".into()) } else { Ok(()) }
        });
        let note = stream.device().compile(&source)?.kernel("note")?;
        let last = stream.iterate(0..9, stream.zeros::<i64>(())?, |i, x| {
            // SAFETY: the kernel only reads its argument.
            unsafe { stream.invoke(&note, Launch::global([1]), (i,)) }.map(|()| x + 1)
        })?;
        assert_refused(last.item(), &["`note`", "enough"]);
        assert_refused(stream.sync(), &["enough"]);
        assert_eq!(*seen.lock().unwrap(), [0, 1, 2, 3]);
        Ok(())
    });
}

#[test]
fn random_numbers_are_new_at_each_step_and_repeat_on_a_rerun() {
    each_device(|stream| {
        let run = || -> Outcome<Vec<u64>> {
            let (mut random, mut all) = (stream.random(9), Vec::new());
            for _ in 0..2 {
                let drawn = stream.iterate(0..3, stream.zeros::<u64>([3, 3, 4])?, |i, drawn| {
                    stream.iterate(0..3, drawn, |j, mut drawn| {
                        drawn.assign_at(&[i, j], random.integers::<u64>(4, ..)?);
                        Ok(drawn)
                    })
                })?;
                all.extend(drawn.to_vec()?.into_iter().chain(random.integers::<u64>(4, ..)?.to_vec()?));
            }
            Ok(all)
        };
        let all = run()?;
        assert_eq!((std::collections::BTreeSet::from_iter(&all).len(), run()?), (80, all.clone()));
        Ok(())
    });
}

#[test]
fn a_conditional_loop_stops_at_the_first_false_or_at_its_limit() {
    each_device(|stream| {
        // The condition holds again after the stop, and a GPU may have run on to there.
        for (stop, limit) in
            [(0, 9), (1, 9), (9, 9), (10, 9), (3, 0), (61, 500), (62, 62), (333, 334), (334, usize::MAX)]
        {
            let going = |(count, _): &(Array, Array)| Ok(count.not_equal(stop));
            let first = (stream.zeros::<i64>(1)?, stream.zeros::<i64>(5)?);
            let ((count, mut sums), steps) = stream.iterate_while(limit, first, going, |(count, mut sums)| {
                sums.slice_add_assign(s![..1], &count);
                Ok((count + 1, sums))
            })?;
            let taken = limit.min(stop as usize) as i64;
            sums.slice_assign(s![4], 1);
            assert_eq!((count.item()?, steps.item()?, steps.ndim()), (taken, taken, 0));
            assert_eq!(sums.to_vec()?, [taken * (taken - 1) / 2, 0, 0, 0, 1]);
        }
        Ok(())
    });
}

#[test]
fn no_step_beyond_the_last_checks_an_index() {
    each_device(|stream| {
        let links = stream.arange(1_i64, 201, 1)?;
        let going = |at: &Array| Ok(at.less(200));
        let (end, steps) = stream.iterate_while(1000, stream.zeros(())?, going, |at| Ok(links.select(Axis(0), at)))?;
        assert_eq!((end.item()?, steps.item()?), (200, 200));
        Ok(stream.sync()?)
    });
}

#[test]
fn a_stray_index_ends_a_loop_that_would_never_stop() {
    each_device(|stream| {
        let links = stream.array(&[1_i64, 2, 7])?;
        let follow = |at: Array| Ok(links.select(Axis(0), at));
        let (end, steps) = stream.iterate_while(usize::MAX, stream.zeros(())?, |at| Ok(at.less(9)), follow)?;
        [end.item(), steps.item(), stream.sync().map(|()| 0)]
            .into_iter()
            .for_each(|own| assert_refused(own, &["index 7"]));
        Ok(())
    });
}

#[test]
fn a_conditional_loop_nests_in_a_counted_one() {
    each_device(|stream| {
        let lengths = stream.iterate(1..10, stream.zeros::<i64>(10)?, |start, mut lengths| {
            let collatz = |n: Array| Ok((&n % 2).equal(0).if_else(&n / 2, 3 * &n + 1));
            lengths.put(Axis(0), start, stream.iterate_while(100, start.clone(), |n| Ok(n.greater(1)), collatz)?.1);
            Ok(lengths)
        })?;
        // OEIS A006577.
        assert_eq!(lengths.to_vec()?, [0, 0, 1, 7, 2, 5, 8, 16, 3, 19]);
        Ok(())
    });
}

#[test]
fn a_late_failure_fails_all_of_the_state_and_nothing_else() {
    each_device(|stream| {
        let (table, first) = (stream.arange(0_i64, 3000, 1)?, [stream.zeros::<i64>(())?, stream.ones::<i64>(())?]);
        let pick = |i: &Array, [sum, other]: [Array; 2]| Ok([sum + table.select(Axis(0), (i - 2500).abs() - 1), other]);
        let facts = ["index -1", "axis 0", file!()];
        stream.iterate(0..5000, first.clone(), pick)?.iter().for_each(|array| assert_refused(array.item(), &facts));
        assert_refused(stream.sync(), &facts);

        let unused = |i: &Array, x: Array| Ok(x + table.select(Axis(0), i - 1).flatten().slice(s![..0]).sum());
        assert_refused(stream.iterate(0..3, first[0].clone(), unused)?.item(), &facts);
        let stray = table.select(Axis(0), &first[0] - 1);
        assert_refused(stream.iterate(0..3, stray.clone(), |_, x| Ok(x + 1))?.item(), &facts);
        assert_refused(stream.iterate(0..3, first[0].clone(), |_, x| Ok(x + &stray))?.item(), &facts);
        assert!(stream.sync().is_err());
        assert_eq!(stream.iterate(0..3, first, pick)?[0].item()?, 2499 + 2498 + 2497);
        Ok(stream.sync()?)
    });
}

#[test]
fn a_loop_that_finds_no_memory_fails_and_frees_it() {
    each_device_alone(|stream| {
        let x = stream.array(&counts(&[100_000], 1))?;
        let (before, step) = (bytes_in_use(stream)?, |_: &Array, x: Array| Ok(x.cumsum(Axis(0)) + x.sort(Axis(0))));
        allow_bytes(stream, 1_000_000)?;
        assert!(matches!(stream.iterate(0..3, x.clone(), step)?.to_vec(), Err(Error::OutOfMemory { .. })));
        assert!(matches!(stream.sync(), Err(Error::OutOfMemory { .. })));
        assert_eq!((bytes_in_use(stream)?, x.to_ndarray()?), (before, counts(&[100_000], 1)));
        Ok(())
    });
}

#[test]
fn a_routine_gets_the_memory_that_other_pending_work_holds() {
    each_device_alone(|stream| {
        let host = counts(&[100_000], 1);
        let x = stream.array(&host)?;
        let total = stream.array(&counts(&[400_000], 1))?.sum();
        stream.device().set_memory_limit(Some(stream.device().stats().bytes_in_use + 100_000));
        assert_eq!(stream.iterate(0..1, x, |_, x| Ok(x.cumsum(Axis(0))))?.get([99_999])?, host.sum());
        assert_eq!(total.item()?, counts(&[400_000], 1).sum());
        Ok(())
    });
}

#[test]
fn threads_iterate_side_by_side_and_share_a_body() {
    each_device(|stream| {
        let count = |by: i64| -> Result<i64> {
            let shared = |_: &Array, x: Array| {
                std::thread::scope(|scope| scope.spawn(|| stream.flush().map(|()| &x + by)).join().unwrap())
            };
            (0..20).try_fold(stream.zeros(())?, |x, _| stream.iterate(0..300, x, shared))?.item()
        };
        let totals = std::thread::scope(|scope| {
            [1, 2, 3].map(|by| scope.spawn(move || count(by))).map(|own| own.join().unwrap())
        });
        assert_eq!(totals.into_iter().collect::<Result<Vec<_>>>()?, [6000, 12_000, 18_000]);
        Ok(())
    });
}
