//! What a loop on the device cannot do is an error that names the line, and harms nothing else.

use std::panic::{AssertUnwindSafe, Location, catch_unwind};

use offload_array::prelude::*;
use offload_array::{Error, Result};

use crate::invoke::kernel;
use crate::support::{assert_mentions, assert_refused, bytes_in_use, each_device, each_device_alone, foreign_stream};

type Array = OffloadArray<f32>;

/// Checks that a loop whose body does something on the line of this call is refused for that.
#[track_caller]
fn assert_cannot<R>(stream: &Stream, action: impl FnOnce(&Array) -> Result<R>, fact: &str) {
    let outcome = stream.iterate(0..2, stream.eye::<f32>(2).unwrap(), |_, x| action(&x).map(|_| x));
    let Err(Error::Loop { place, reason, .. }) = outcome else { panic!("{outcome:?}") };
    assert_eq!((place.file(), place.line()), (file!(), Location::caller().line()), "{reason}");
    assert_mentions(&reason, &[fact]);
}

#[test]
fn a_wait_in_the_body_is_refused_at_its_line() {
    each_device(|stream| {
        let (constant, event, add) = (stream.ones::<f32>(2)?, stream.record()?, kernel(stream, "add_reversed")?);
        assert_cannot(stream, |x| x.to_vec(), "reads an array");
        assert_cannot(stream, |x| x.sum().item(), "reads an array");
        assert_cannot(stream, |x| x.get([0, 1]), "reads an array");
        assert_cannot(stream, |x| x.t().to_ndarray(), "reads an array");
        assert_cannot(stream, |_| constant.to_vec(), "reads an array");
        assert_cannot(stream, |x| x.filter(x.greater(0.0)), "reads an array");
        assert_cannot(stream, |x| x.nonzero(), "reads an array");
        assert_cannot(stream, |x| x.explain(), "stands for every step");
        assert_cannot(stream, |_| stream.sync(), "waits for a stream");
        assert_cannot(stream, |_| event.wait(), "waits for an event");
        // SAFETY: the closure does nothing.
        assert_cannot(stream, |x| unsafe { stream.with_native((x,), |_| ()) }, "lends memory");
        let one = Launch::global([1]);
        // SAFETY: the kernel touches one element.
        assert_cannot(stream, |_| unsafe { stream.invoke(&add, one, (&mut [0], Null, 1)) }, "back to the host");
        assert_eq!(constant.to_vec()?, [1.0; 2]);
        Ok(stream.sync()?)
    });
}

#[test]
fn a_state_keeps_its_shapes_and_its_device() {
    each_device(|stream| {
        let x = stream.ones::<f32>(3)?;
        let pair = (x.clone(), x.clone());
        let facts = ["array 2 in shape [3]", "returns it in []", file!()];
        assert_refused(stream.iterate(0..2, pair.clone(), |_, (a, b)| Ok((a, b.sum()))), &facts);
        assert_refused(
            stream.iterate_while(2, pair, |own| Ok(own.0.sum().less(9.0)), |(a, b)| Ok((a, b.sum()))),
            &facts,
        );
        assert_refused(
            stream.iterate(0..2, vec![x.clone()], |_, _| Ok(Vec::new())),
            &["`Vec` of 1", "one of 0", file!()],
        );
        assert_refused(stream.iterate_while(2, x.clone(), |x| Ok(x.less(1.0)), Ok), &["one element", "[3]", file!()]);
        if let Some(other) = foreign_stream(stream)? {
            assert_refused(other.iterate(0..2, x.clone(), |_, x| Ok(x)), &["across devices"]);
            assert_refused(stream.iterate(0..2, x, |_, _| other.ones(3)), &["across devices"]);
        }
        Ok(stream.sync()?)
    });
}

#[test]
fn an_array_that_leaves_the_body_fails_where_it_is_used() {
    each_device(|stream| {
        let (mut total, mut index, mut constant, mut line) = (stream.zeros::<f32>(2)?, None, None, 0);
        let last = stream.iterate(0..3, stream.ones::<f32>(2)?, |i, x| {
            (total, line) = (&total + &x, line!());
            (index, constant) = (Some(i.clone()), Some(stream.ones::<f32>(2)? * 4.0));
            assert_refused(std::thread::scope(|scope| scope.spawn(|| x.to_vec()).join().unwrap()), &["every step"]);
            Ok(x * 2.0)
        })?;
        let facts = [&*format!("{}:{line}:", file!()), "has left the body"];
        assert_refused(total.to_vec(), &facts);
        assert_refused((&last + &total).to_vec(), &facts);
        assert_refused(stream.iterate(0..1, last.clone(), |_, x| Ok(x + &total))?.to_vec(), &facts);
        assert_refused(index.unwrap().item(), &[file!(), "has left the body"]);
        assert_eq!((last.to_vec()?, constant.unwrap().to_vec()?), (vec![8.0; 2], vec![4.0; 2]));
        Ok(stream.sync()?)
    });
}

#[test]
fn a_panic_in_the_body_harms_nothing() {
    each_device_alone(|stream| {
        let (x, three) = (stream.array(&[1.0_f32, 2.0])?, stream.array(&[0.0_f32; 3])?);
        let (before, pending) = (bytes_in_use(stream)?, &x * 3.0);
        let nested =
            || stream.iterate(0..2, x.clone(), |_, x| stream.iterate(0..2, x + &pending, |_, x| Ok(x + &three)));
        assert!(catch_unwind(AssertUnwindSafe(nested)).is_err());
        assert_eq!(stream.iterate(0..2, x.clone(), |_, x| Ok(x + &pending))?.to_vec()?, [7.0, 14.0]);
        drop(pending);
        assert_eq!((bytes_in_use(stream)?, x.to_vec()?), (before, vec![1.0, 2.0]));
        Ok(())
    });
}
