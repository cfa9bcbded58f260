//! Indices out of range, and races.

use offload_array::Error;
use offload_array::portable::{Buf, BufMut, Builder, Portable, Val};
use offload_array::prelude::*;

use crate::support::{Outcome, assert_mentions, assert_refused, cpu_alone, each_compiler, each_device};

type Shift = Portable<(BufMut<i32>, Buf<i32>, Val<i64>, Val<i64>)>;

/// Also gives the line of its accesses.
fn shift() -> Outcome<(Shift, String)> {
    let kernel = Shift::new("shift", |k, (to, from, ahead, behind)| {
        to.set(k.global_id(0) + ahead, from.get(k.global_id(0) + behind) + 1);
    })?;
    Ok((kernel, format!("{}:{}", file!(), line!() - 2)))
}

#[test]
fn a_stray_index_fails_the_outputs_and_what_is_computed_from_them() {
    each_device(|stream| {
        let ((kernel, line), input) = (shift()?, stream.array(&[5; 300])?);
        for (ahead, behind, facts) in [(1, 0, ["index 300 ", "argument 1"]), (0, -1, ["index -1 ", "argument 2"])] {
            let mut output = stream.zeros::<i32>(300)?;
            let before = output.clone();
            stream.run(&kernel, Launch::global([300]), (&mut output, &input, ahead, behind))?;
            let mut next = stream.zeros::<i32>(300)?;
            stream.run(&kernel, Launch::global([300]), (&mut next, &output, 0, 0))?;
            assert_refused(next.sum().item(), &facts);
            assert_refused(output.to_vec(), &["`shift`", &line, "of length 300"]);
            assert!(matches!(stream.sync(), Err(Error::OutOfRange { len: 300, .. })));
            stream.sync()?;
            assert_eq!((before.to_vec()?, input.to_vec()?), (vec![0; 300], vec![5; 300]));
            output.fill(1);
            assert_eq!(output.sum().item()?, 300);
        }
        let mut host = [9; 4];
        assert_refused(stream.run(&kernel, Launch::global([4]), (&mut host, &input, i64::MIN, 0)), &["out of range"]);
        assert_refused(stream.run(&kernel, Launch::global([4]), (&mut host, &[0; 0], 0, 0)), &["of length 0"]);
        assert_eq!(host, [9; 4]);
        Ok(())
    });
}

#[test]
fn one_failure_among_many_queued_runs_fails_only_what_follows_it() {
    each_device(|stream| {
        let (kernel, other) = (shift()?.0, stream.device().new_stream()?);
        let mut chain = vec![stream.zeros::<i32>(2)?];
        for step in 0..700 {
            let mut next = stream.empty::<i32>(2)?;
            let stream = if step % 100 < 90 { stream } else { &other };
            stream.run(
                &kernel,
                Launch::global([2]).local([2]),
                (&mut next, &chain[step], 0, i64::from(step == 333)),
            )?;
            chain.push(next);
        }
        assert_refused(chain[700].to_vec(), &["index 2 "]);
        assert_eq!(chain[333].to_vec()?, [333; 2]);
        assert!(chain[334].to_vec().is_err() && other.sync().is_ok() && stream.sync().is_err());
        for _ in 0..700 {
            stream.run(&kernel, Launch::global([2]).local([2]), (&mut chain[0], &[1, 2], 0, 0))?;
        }
        assert_eq!(chain[0].to_vec()?, [2, 3]);
        Ok(stream.sync()?)
    });
}

#[test]
fn a_failure_passes_through_an_invoked_kernel() {
    each_device(|stream| {
        let source = Source::new()
            .opencl("kernel void first(global int *to, global const int *from) { *to = *from; }")
            .cuda(r#"extern "C" __global__ void first(int *to, const int *from) { *to = *from; }"#)
            .rust("first", |args| Ok(args.unpack().map(|(to, from): (&mut [i32], &[i32])| to[0] = from[0])?));
        let (first, mut failed, mut to) =
            (stream.device().compile(&source)?.kernel("first")?, stream.zeros(1)?, stream.zeros::<i32>(1)?);
        stream.run(&shift()?.0, Launch::global([1]), (&mut failed, &[1], 0, 7))?;
        // SAFETY: one work-item copies one element.
        unsafe { stream.invoke(&first, Launch::global([1]).local([1]), (&mut to, &failed))? };
        assert_refused(to.item(), &["index 7 "]);
        Ok(())
    });
}

#[test]
fn each_axis_and_each_kind_of_memory_is_checked() {
    each_device(|stream| {
        let kernel =
            Portable::new("stray", |k, (a, i, j, l, p): (BufMut<i32>, Val<i64>, Val<i64>, Val<i64>, Val<i64>)| {
                let _unused = k.private::<i32>(2).get(p);
                a.set([i, j], k.local::<i32>(5).atomic_add(l, 1));
            })?;
        let run = |[i, j, l, p]: [i64; 4]| {
            stream.run(
                &kernel,
                Launch::global([1]).local([1]),
                (&mut ndarray::Array2::<i32>::zeros([3, 4]), i, j, l, p),
            )
        };
        run([2, 3, 4, 1])?;
        assert_refused(run([0, 4, 0, 0]), &["index 4 ", "axis 1 of argument 1", "length 4"]);
        assert_refused(run([1 << 62, 0, 0, 0]), &["index 4611686018427387904 ", "axis 0", "length 3"]);
        assert_refused(run([0, 0, 5, 0]), &["index 5 ", "the local array from", file!()]);
        assert_refused(run([0, 0, 0, 1 << 32]), &["index 4294967296 ", "the private array", "length 2"]);
        Ok(())
    });
}

#[test]
fn a_search_that_runs_off_its_array_ends() {
    each_device(|stream| {
        let kernel = Portable::new("search", |k, (found, a): (BufMut<i64>, Buf<u8>)| {
            let at = k.var(0_i64);
            k.while_loop(|| a.get(at).equal(0), || at.set(at + 1));
            found.set(0, at);
        })?;
        assert_refused(stream.run(&kernel, Launch::global([1]), (&mut [0_i64], &[0_u8; 9])), &["index 9 "]);
        Ok(())
    });
}

#[test]
fn a_search_that_a_group_makes_together_ends_too() {
    each_device(|stream| {
        let kernel = Portable::new("segment", |k, (found, starts): (BufMut<i64>, Buf<i64>)| {
            let row = k.var(0_i64);
            k.while_loop(|| starts.get(row).less_equal(k.group_id(0)), || row.set(row + 1));
            k.local::<i64>(1).atomic_add(0, row);
            k.local_barrier();
            found.set(k.global_id(0), row);
        })?;
        let run =
            |groups, found: &mut [i64]| stream.run(&kernel, Launch::grid([groups]).block([2]), (found, &[0_i64, 1, 3]));
        let mut found = [0; 8];
        run(3, &mut found)?;
        assert_eq!(found, [1, 1, 2, 2, 2, 2, 0, 0]);
        assert_refused(run(4, &mut found), &["index 3 "]);
        Ok(())
    });
}

#[test]
fn a_stray_load_gives_zero_and_is_blamed_for_what_follows() {
    each_device(|stream| {
        let kernel = Portable::new("follow", |k, (out, counts): (BufMut<i64>, Buf<i64>)| {
            let (count, mut sum) = (counts.get(k.global_id(0)), k.var(0_i64));
            out.set(k.global_id(0), counts.get(count - 1));
            k.global_barrier();
            k.for_range(0, count, |j| sum ^= j * j);
            out.set(k.global_id(0), sum);
        })?;
        let (mut out, counts) = (stream.array(&[0_i64; 1000])?, stream.array(&[1_i64; 999])?);
        // What the pool holds would be an endless count.
        drop(stream.array(&[i64::MAX; 1000])?);
        stream.run(&kernel, Launch::global([1000]), (&mut out, &counts))?;
        assert_refused(out.to_vec(), &["index 999 "]);
        Ok(())
    });
}

/// The message of the race that a kernel has in 4 groups of 8, if any.
fn race(stream: &Stream, body: impl FnOnce(Builder, BufMut<i32>)) -> Option<String> {
    let kernel = Portable::new("racy", |k, (a,): (BufMut<i32>,)| body(k, a)).unwrap().checking_races();
    stream.run(&kernel, Launch::global([32]).local([8]), (&mut [0; 32],)).err().map(|error| error.to_string())
}

#[test]
fn the_checking_mode_names_a_missing_barrier() {
    cpu_alone(|stream| {
        let mirror = |barrier: fn(&Builder), partner: i64| {
            race(stream, |k, a| {
                let other = a.get(k.global_id(0) ^ partner);
                barrier(&k);
                a.set(k.global_id(0), other);
            })
        };
        let facts =
            ["`racy`", "element [0] of argument 1", "work-item [1] at", "work-item [0] at", file!(), "no barrier"];
        assert_mentions(&mirror(|_| (), 1).unwrap(), &facts);
        assert_mentions(&mirror(Builder::local_barrier, 8).unwrap(), &["[0]", "work-item [8]", "no global barrier"]);
        assert_eq!(
            [mirror(Builder::local_barrier, 1), mirror(Builder::global_barrier, 8), mirror(|_| (), 0)],
            [None, None, None]
        );

        let reuse = |has_second_barrier: bool| {
            race(stream, |k, a| {
                let (l, tile) = (k.local_id(0), k.local::<i32>([2, 4]));
                k.for_range(0, 2, |_| {
                    tile.set(l, 1);
                    k.local_barrier();
                    a.set(k.global_id(0), tile.get(6));
                    has_second_barrier.then(|| k.local_barrier());
                });
            })
        };
        assert_mentions(&reuse(false).unwrap(), &["element [1, 2] of the local array", "work-item [6]"]);
        assert_eq!(reuse(true), None);
        assert_eq!(race(stream, |_, a| _ = a.atomic_add(0, a.get(1))), None);
        assert!(
            race(stream, |_, a| _ = a.atomic_add(0, a.get(0))).is_some() && race(stream, |_, a| a.set(3, 1)).is_some()
        );
        Ok(())
    });
}

#[test]
fn only_the_cpu_device_checks_for_races() {
    each_compiler(|stream| {
        assert_mentions(&race(stream, |_, a| a.set(0, 1)).unwrap(), &["only the CPU device"]);
        Ok(())
    });
}
