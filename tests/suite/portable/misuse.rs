//! Kernels and launches that are refused.

use std::cell::Cell;
use std::panic::{Location, catch_unwind};

use offload_array::Error;
use offload_array::portable::{Buf, BufMut, Builder, Portable, Val};
use offload_array::prelude::*;

use crate::support::{assert_mentions, assert_refused, each_device, foreign_stream};

type Kernel = Portable<(BufMut<i64>, Buf<i64>, Val<i64>)>;

/// The error must point `lines` below the line of this call.
#[track_caller]
fn assert_misuse(lines: u32, fact: &str, body: impl FnOnce(Builder, BufMut<i64>, Buf<i64>, Val<i64>)) {
    let error = Kernel::new("bad", |k, (a, b, n)| body(k, a, b, n)).unwrap_err();
    let Error::Misuse { place, .. } = &error else { panic!("{error}") };
    assert_eq!((place.file(), place.line()), (file!(), Location::caller().line() + lines), "{error}");
    assert_mentions(&error.to_string(), &["`bad`", fact]);
}

#[test]
fn a_value_cannot_escape_its_body_or_its_kernel() {
    assert_misuse(3, "escaped", |k, a, _, n| {
        let mut sum = k.constant(0);
        k.when(n.less(0), || sum += n);
        a.set(0, sum);
    });
    assert_misuse(2, "escaped", |k, _, _, n| {
        let inner = Cell::new(n);
        k.when_else(n.less(0), || inner.set(n + 1), || _ = inner.get().abs());
    });
    assert_misuse(3, "escaped", |k, _, _, _| {
        let mut inner = None;
        k.when(true, || inner = Some(k.private::<u8>(1)));
        inner.unwrap().set(0, 1);
    });
    let mut foreign = None;
    Kernel::new("other", |_, (_, _, n)| foreign = Some(n)).unwrap();
    assert_misuse(0, "another kernel", |_, a, _, _| a.set(0, foreign.unwrap()));
    let message = catch_unwind(|| foreign.unwrap() + 1).unwrap_err().downcast::<String>().unwrap();
    assert_mentions(&message, &["outside its closure"]);
}

#[test]
fn only_a_variable_changes_from_trip_to_trip() {
    assert_misuse(0, "make it a `k.var`", |k, _, _, mut n| k.for_range(0, 4, |_| n += 1));
    assert_misuse(0, "never changes", |k, a, _, n| k.while_loop(|| n.less(a.len()), || a.set(n, 1)));
}

#[test]
fn a_local_barrier_needs_control_flow_that_a_group_shares() {
    let fact = "may differ between the work-items of a group";
    assert_misuse(0, fact, |k, _, _, _| k.when(k.local_id(0).less(3), || k.local_barrier()));
    assert_misuse(0, fact, |k, a, _, _| k.for_range(0, a.get(0), |_| k.when(true, || k.local_barrier())));
    assert_misuse(0, "local array", |k, _, b, _| k.when(b.get(k.global_id(0)).less(0), || _ = k.local::<u8>(1)));
    assert_misuse(3, fact, |k, _, _, n| {
        let (left, step) = (k.var(n), k.var(1_i64));
        k.for_range(0, 9, |_| {
            k.when(left.get().greater(0), || k.local_barrier());
            left.set(left - step);
            k.when(k.global_id(0).equal(0), || step.set(2));
        });
    });
}

#[test]
fn a_global_barrier_needs_control_flow_that_the_host_can_run() {
    let fact = "depends on more than scalar arguments";
    assert_misuse(0, fact, |k, _, _, _| k.when(k.group_id(0).less(3), || k.global_barrier()));
    assert_misuse(0, fact, |k, _, b, _| k.for_range(0, b.get(0), |_| k.global_barrier()));
    assert_misuse(3, fact, |k, _, b, n| {
        let left = k.var(n);
        k.for_range(0, b.get(0), |_| left.set(left - 1));
        k.while_loop(|| left.get().less(0), || k.global_barrier());
    });
}

#[test]
fn limits_and_wrong_axes_are_refused() {
    assert_misuse(0, "no axis 3", |k, _, _, _| _ = k.global_id(3));
    assert_misuse(0, "2 axes for one of 3", |_, a, _, n| a.set([n, n, n], a.get([n, n])));
    assert_misuse(0, "1 axes for one of 2", |k, _, _, n| k.local::<i64>(4).set((n, 0), n));
    assert_misuse(0, "no axis 1", |k, _, _, _| _ = k.private::<i64>(4).len_of(Axis(1)));
    assert_misuse(0, "the limit is 16384", |k, _, _, _| _ = [k.private::<f64>(2000), k.private(100)]);
    assert_misuse(0, "the limit is 1048576", |k, _, _, _| _ = k.local::<u8>(1 << 40));
    assert_misuse(0, "overflows", |k, _, _, _| _ = k.local::<u8>([1 << 40, 1 << 40]).get(0));
    assert_misuse(0, "100000 operations", |_, _, _, n| _ = (0..200_000).fold(n, |sum, _| sum + n));
    fn endless(k: Builder) {
        k.when(true, || endless(k));
    }
    assert_refused(Kernel::new("deep", |k, _| endless(k)), &["nested more than 64"]);
    for name in ["", "9lives", "a b", "x(){}", "größe", &"a".repeat(65)] {
        assert_refused(Kernel::new(name, |_, _| ()), &["its name"]);
    }
}

#[test]
fn a_closure_may_panic_or_make_another_kernel() {
    assert!(catch_unwind(|| Kernel::new("panics", |k, _| k.when(true, || panic!("on purpose")))).is_err());
    let outer = Kernel::new("outer", |_, (a, _, n)| {
        assert_refused(Kernel::new("inner", |_, (a, ..)| a.set(0, n)), &["another kernel"]);
        a.set(0, n);
    });
    assert_eq!(outer.unwrap().schedule().to_string(), "launch outer_part1");
}

#[test]
fn a_launch_that_does_not_fit_changes_nothing() {
    each_device(|stream| {
        let kernel = Kernel::new("tiled", |k, (a, b, _)| a.set(0, k.local::<i64>(1).get(0) + b.len_of(Axis(1))))?;
        let (mut a, b) = (stream.array(&[7_i64])?, stream.zeros::<i64>([2, 2])?);
        let mut refused = |launch, facts: &[&str]| assert_refused(stream.run(&kernel, launch, (&mut a, &b, 0)), facts);
        refused(Launch::global([64]), &["`tiled`", "divides [64]", "none"]);
        refused(Launch::global([64, 9]).local([8, 2]), &["divides [64, 9]", "[8, 2]"]);
        refused(Launch::global([4096]).local([2048]), &["2048 work-items"]);
        refused(Launch::global([8]).local([8]).local_bytes(16), &["local_bytes"]);
        refused(Launch::grid([1 << 40, 1 << 40]).block([1]), &["cannot launch"]);
        let launch = Launch::global([1]).local([1]);
        assert_refused(stream.run(&kernel, launch, (&mut a, &[1_i64], 0)), &["argument 2", "at least 2 axes"]);
        if let Some(other) = foreign_stream(stream)? {
            assert_refused(other.run(&kernel, launch, (&mut a, &b, 0)), &["across devices"]);
        }
        assert_eq!(a.to_vec()?, [7]);
        Ok(())
    });
}
