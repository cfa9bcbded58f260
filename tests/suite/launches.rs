//! The sizes of a user's launch, its local memory, and the checks before it.

use offload_array::prelude::*;
use offload_array::{Kernel, LocalBytes};

use crate::invoke::{both_dialects, kernel};
use crate::samples::assert_bits;
use crate::support::{Outcome, assert_refused, cost_of, each_compiler, each_device, each_device_alone, each_of};

#[test]
fn every_spelling_of_a_launch_gives_its_sizes() {
    each_compiler(|stream| {
        let (sizes, mut out) = (kernel(stream, "sizes")?, [0; 2]);
        assert_eq!(sizes.last_launch(), None);
        for (launch, local, groups) in [
            (Launch::global([100, 5]).local([8, 2]), [8, 2, 1], [13, 3, 1]),
            (Launch::grid([3, 2, 4]).block([4, 2, 2]), [4, 2, 2], [3, 2, 4]),
            (Launch::covering(65, 32), [32, 1, 1], [3, 1, 1]),
            (Launch::covering(4096, 1024).block([32]), [32, 1, 1], [4, 1, 1]),
        ] {
            // SAFETY: the kernel writes two elements.
            unsafe { stream.invoke(&sizes, launch, (&mut out,))? };
            let last = sizes.clone().last_launch().unwrap();
            assert_eq!((last.local, last.groups), (local, groups));
            assert_eq!(out.map(|size| size as usize), [local[0], last.global[0]]);
        }
        Ok(())
    });
}

#[test]
fn a_guessed_group_suits_the_kernel() {
    each_compiler(|stream| {
        let (sizes, mut out) = (kernel(stream, "sizes")?, [0; 2]);
        let limits = sizes.limits().unwrap();
        assert!(Some(limits.max_group_size) <= stream.device().info().max_group_size);
        for launch in [Launch::global([1000]), Launch::global([100, 30]), Launch::global([20, 20, 20])] {
            // SAFETY: the kernel writes two elements.
            unsafe { stream.invoke(&sizes, launch, (&mut out,))? };
            let [x, y, z] = sizes.last_launch().unwrap().local;
            assert!(x >= y && y >= z && x * y * z <= limits.max_group_size && x == out[0] as usize);
            assert!((x * y * z).is_multiple_of(limits.preferred_multiple));
        }
        assert!(sizes.last_launch().unwrap().local[2] > 1);
        Ok(())
    });
}

#[test]
fn a_group_that_the_source_requires_is_taken() {
    each_of(Backend::OpenCl, |stream| {
        let text =
            "__attribute__((reqd_work_group_size(6, 2, 1))) KERNEL fixed(GLOBAL int *out) { *out = GROUP_SIZE; }";
        let (fixed, mut out) = (stream.device().compile(&both_dialects(text))?.kernel("fixed")?, [0]);
        // SAFETY: the kernel writes one element.
        unsafe {
            stream.invoke(&fixed, Launch::global([50]), (&mut out,))?;
            assert_refused(
                stream.invoke(&fixed, Launch::global([50]).local([5]), (&mut out,)),
                &["[6, 2, 1]", "[5, 1, 1]"],
            );
        }
        assert_eq!(out, [6]);
        Ok(())
    });
}

#[test]
fn an_impossible_launch_names_both_figures() {
    each_compiler(|stream| {
        let (sizes, mut out) = (kernel(stream, "sizes")?, [0; 2]);
        let most = sizes.limits().unwrap().max_group_size;
        // SAFETY: the kernel writes two elements.
        let mut run = |launch| unsafe { stream.invoke(&sizes, launch, (&mut out,)) };
        assert_refused(
            run(Launch::global([1]).local([most, 2])),
            &["sizes", &(2 * most).to_string(), &most.to_string()],
        );
        assert_refused(run(Launch::grid([1 << 40]).block([1])), &["1099511627776 groups", "2147483647"]);
        assert_refused(run(Launch::global([usize::MAX; 3])), &["groups"]);
        assert_refused(run(Launch::grid([1])), &["block"]);
        assert_refused(run(Launch::covering(5, 0)), &["no work-items"]);
        assert_eq!((sizes.last_launch(), out), (None, [0; 2]));
        Ok(())
    });
}

#[test]
fn an_empty_launch_launches_nothing() {
    each_device_alone(|stream| {
        let (number, mut out) = (kernel(stream, "number")?, stream.array(&[7])?);
        for launch in [Launch::global([4, 0]), Launch::grid([0]).block([4]), Launch::covering(0, 32)] {
            // SAFETY: the kernel would write one element.
            let cost = cost_of(stream, || Ok(unsafe { stream.invoke(&number, launch, (&mut out, 1, 1, 1)) }?))?;
            assert_eq!(cost.kernels, 0);
        }
        assert_bits(&out, &[7]);
        Ok(())
    });
}

/// Reverses `n` elements through dynamic local memory, in one group.
fn reverser(stream: &Stream) -> Outcome<Kernel> {
    let source = Source::new()
        .opencl(
            "kernel void reverse(global int *x, local int *copy, int n) {
                for (int i = get_local_id(0); i < n; i += get_local_size(0)) copy[i] = x[i];
                barrier(CLK_LOCAL_MEM_FENCE);
                for (int i = get_local_id(0); i < n; i += get_local_size(0)) x[i] = copy[n - 1 - i];
            }",
        )
        .cuda(
            r#"extern "C" __global__ void reverse(int *x, int n) {
                extern __shared__ int copy[];
                for (int i = threadIdx.x; i < n; i += blockDim.x) copy[i] = x[i];
                __syncthreads();
                for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = copy[n - 1 - i];
            }"#,
        );
    Ok(stream.device().compile(&source)?.kernel("reverse")?)
}

#[test]
fn dynamic_local_memory_reaches_up_to_the_devices_limit() {
    each_compiler(|stream| {
        let (reverse, limit) = (reverser(stream)?, stream.device().info().max_local_bytes.unwrap());
        let most = reverse.limits().unwrap().max_dynamic_local_bytes;
        assert!(most + 64 > limit);
        // A driver may round the kernel's own few bytes up.
        for n in [100, (most - 64) / 4] {
            let (mut x, launch) = (stream.arange(0, n as i32, 1)?, Launch::grid([1]).block([32]).local_bytes(4 * n));
            // SAFETY: the kernel touches `n` elements of the array and of its local memory.
            unsafe { stream.invoke(&reverse, launch, (&mut x, n as i32))? };
            assert_bits(&x, &(0..n as i32).rev().collect::<Vec<_>>());
            assert!(reverse.last_launch().unwrap().total_local_bytes >= 4 * n);
        }
        // SAFETY: it would touch no element.
        let refused = unsafe { stream.invoke(&reverse, Launch::global([1]).local_bytes(most + 1), (Null, 0)) };
        assert_refused(
            refused,
            &["reverse", &format!("{} bytes of local memory", limit + 1), &format!("allows {limit}")],
        );
        Ok(())
    });
}

#[test]
fn local_arguments_are_opencls_alone() {
    each_of(Backend::OpenCl, |stream| {
        let (reverse, mut x, one) = (reverser(stream)?, [1, 2, 3], Launch::grid([1]).block([2]));
        // SAFETY: the kernel touches three elements of each.
        unsafe {
            stream.invoke(&reverse, one, (&mut x, LocalBytes(12), 3))?;
            assert_refused(stream.invoke(&reverse, one, (&mut x, Null, 0)), &["argument 2 of reverse is local int*"]);
            assert_refused(stream.invoke(&reverse, one, (&mut x, LocalBytes(0), 0)), &["no bytes"]);
            assert_refused(
                stream.invoke(&reverse, one.local_bytes(4), (&mut x, LocalBytes(4), 0)),
                &["takes 2 arguments"],
            );
            let plain = stream.invoke(&kernel(stream, "sizes")?, one.local_bytes(4), (&mut x,));
            assert_refused(plain, &["one `local` pointer"]);
        }
        assert_eq!(x, [3, 2, 1]);
        Ok(())
    });
    each_device(|stream| {
        let add = kernel(stream, "add_reversed")?;
        // SAFETY: it would touch no element.
        assert_refused(
            unsafe { stream.invoke(&add, Launch::global([1]), (Null, LocalBytes(4), 0)) },
            &["add_reversed"],
        );
        Ok(())
    });
}

#[test]
fn arguments_of_the_wrong_kind_are_refused_before_the_launch() {
    each_compiler(|stream| {
        let text = "KERNEL axpy(GLOBAL float *y, GLOBAL const float *x, float a, unsigned n) { if (n) *y += a * *x; }";
        let (axpy, one) =
            (stream.device().compile(&both_dialects(text))?.kernel("axpy")?, Launch::grid([1]).block([1]));
        let (mut y, x, wide) = (stream.array(&[1.0_f32])?, stream.array(&[2.0_f32])?, stream.array(&[2_i64])?);
        // SAFETY: only the last call touches an element.
        unsafe {
            assert_refused(stream.invoke(&axpy, one, (&mut y, &x, 1.0_f32)), &["takes 4 arguments, and got 3"]);
            assert_refused(stream.invoke(&axpy, one, (&mut y, &x, 1.0_f64, 0)), &["argument 3 of axpy", "f64"]);
            assert_refused(stream.invoke(&axpy, one, (&mut y, &x, 1_i32, 0)), &["argument 3 of axpy", "i32"]);
            assert_refused(stream.invoke(&axpy, one, (&mut y, &x, &x, 0)), &["argument 3 of axpy", "an array"]);
            assert_refused(stream.invoke(&axpy, one, (&mut y, 1.0_f32, 1.0_f32, 0)), &["argument 2 of axpy"]);
            assert_refused(stream.invoke(&axpy, one, (&mut y, 1.0_f64, 1.0_f32, 0)), &["argument 2 of axpy"]);
            if stream.device().backend() == Backend::OpenCl {
                let refused = stream.invoke(&axpy, one, (&mut y, &wide, 1.0_f32, 0));
                assert_refused(refused, &["argument 2 of axpy is float*, got an array of i64"]);
            }
            // As in C, a signed integer may stand for an unsigned one.
            stream.invoke(&axpy, one, (&mut y, &x, 3.0_f32, 1_i32))?;
        }
        assert_bits(&y, &[7.0]);
        Ok(())
    });
}

#[test]
fn a_rust_kernel_names_the_argument_that_does_not_fit() {
    each_of(Backend::Cpu, |stream| {
        let (add, one) = (kernel(stream, "add_reversed")?, Launch::global([1]));
        assert_eq!(add.limits(), None);
        // SAFETY: the kernel is safe Rust.
        unsafe {
            assert_refused(stream.invoke(&add, one, (&mut [0], &[1.0], 1)), &["argument 2", "i32", "an array of f64"]);
            assert_refused(stream.invoke(&add, one, (&[0], &mut [1], 1)), &["argument 1", "&mut [i32]", "`&`"]);
        }
        Ok(())
    });
}
