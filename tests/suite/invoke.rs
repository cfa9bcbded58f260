//! Users' own kernels: what they see, what they may change, and what is refused.

use ndarray::array;
use offload_array::prelude::*;
use offload_array::{Error, Kernel, Library};

use crate::samples::{assert_bits, assert_same};
use crate::support::{
    Outcome, assert_mentions, assert_refused, cost_of, cpu_alone, each_device, each_device_alone, foreign_stream,
};

const OPENCL: &str = "
    #define KERNEL kernel void
    #define GLOBAL global
    #define ID(k, axis) get_global_id(k)
    #define GROUP_SIZE get_local_size(0)
    #define ITEMS get_global_size(0)
    typedef long int64;
";

const CUDA: &str = r#"
    #define KERNEL extern "C" __global__ void
    #define GLOBAL
    #define ID(k, axis) (blockIdx.axis * blockDim.axis + threadIdx.axis)
    #define GROUP_SIZE blockDim.x
    #define ITEMS (gridDim.x * blockDim.x)
    typedef long long int64;
"#;

const KERNELS: &str = "
    KERNEL add_reversed(GLOBAL int *out, GLOBAL const int *in, int n) {
        int i = ID(0, x);
        if (i < n) out[i] += in ? in[n - 1 - i] : -1;
    }
    KERNEL number(GLOBAL int *out, int nx, int ny, int nz) {
        int i = ID(0, x), j = ID(1, y), k = ID(2, z);
        if (i < nx && j < ny && k < nz) out[(k * ny + j) * nx + i] = 100 * k + 10 * j + i;
    }
    KERNEL scalars(GLOBAL int64 *out, unsigned char a, int64 b, short c, float d, unsigned e) {
        if (ID(0, x) == 0) { out[0] = a; out[1] = b; out[2] = c; out[3] = (int64)d; out[4] = e; }
    }
    KERNEL bytes(GLOBAL unsigned char *out, int n) {
        int i = ID(0, x);
        if (i < n) out[i] = 2 * i;
    }
    KERNEL sizes(GLOBAL int *out) {
        if (ID(0, x) == 0) { out[0] = GROUP_SIZE; out[1] = ITEMS; }
    }
";

pub fn both_dialects(text: &str) -> Source {
    Source::new().opencl(format!("{OPENCL}{text}")).cuda(format!("{CUDA}{text}"))
}

fn library(stream: &Stream) -> Outcome<Library> {
    let source = both_dialects(KERNELS)
        .rust("add_reversed", |args| {
            let (out, input, n): (&mut [i32], Option<&[i32]>, i32) = args.unpack()?;
            let n = n as usize;
            (0..n).for_each(|i| out[i] += input.map_or(-1, |input| input[n - 1 - i]));
            Ok(())
        })
        .rust("number", |args| {
            let (out, nx, ny, _nz): (&mut [i32], i32, i32, i32) = args.unpack()?;
            (0..).zip(out).for_each(|(at, out)| *out = 100 * (at / nx / ny) + 10 * (at / nx % ny) + at % nx);
            Ok(())
        })
        .rust("scalars", |args| {
            let (out, a, b, c, d, e): (&mut [i64], u8, i64, i16, f32, u32) = args.unpack()?;
            out.copy_from_slice(&[a.into(), b, c.into(), d as i64, e.into()]);
            Ok(())
        })
        .rust("bytes", |args| {
            let (out, _n): (&mut [bool], i32) = args.unpack()?;
            (0..).zip(out).for_each(|(i, out)| *out = i != 0);
            Ok(())
        });
    Ok(stream.device().compile(&source)?)
}

pub fn kernel(stream: &Stream, name: &str) -> Outcome<Kernel> {
    Ok(library(stream)?.kernel(name)?)
}

/// Launches `add_reversed`, which touches `$n` elements of each buffer. Every use passes at least that many.
macro_rules! add_reversed {
    ($stream:expr, $kernel:expr, $out:expr, $input:expr, $n:expr) => {
        // SAFETY: see above.
        unsafe { $stream.invoke(&$kernel, Launch::global([$n as usize]), ($out, $input, $n as i32)) }
    };
}

#[test]
fn a_kernel_sees_each_array_dense_and_in_c_order() {
    each_device(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let m = stream.array(&array![[1, 2, 3], [4, 5, 6]])?;
        let views = [m.t(), m.reverse(), m.slice(s![1, ..]), m.slice(s![0, 1..]).broadcast([3, 2])?, &m * 2];
        for view in views {
            let mut out = stream.zeros::<i32>(view.len())?;
            add_reversed!(stream, add, &mut out, &view, view.len())?;
            assert_bits(&out.reverse(), &view.to_vec()?);
        }
        Ok(())
    });
}

#[test]
fn a_mutable_argument_is_unshared_first() {
    each_device(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let mut a = stream.array(&(0..5000).collect::<Vec<i32>>())?;
        let (clone, head, pending) = (a.clone(), a.slice(s![..2]), &a + 1);
        add_reversed!(stream, add, &mut a, &clone, 5000)?;
        assert_bits(&a, &[4999; 5000]);
        assert_bits(&head, &[0, 1]);
        assert_eq!((clone.get([9])?, pending.get([9])?), (9, 10));
        Ok(())
    });
}

#[test]
fn mutable_arrays_and_views_of_any_strides_are_written_by_index() {
    each_device(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let input = &[40, 30, 20, 10][..];
        let mut transposed = stream.array(&array![[1, 2], [3, 4]])?.t();
        add_reversed!(stream, add, &mut transposed, input, 4)?;
        assert_same(&transposed, &array![[11, 23], [32, 44]]);

        let mut repeated = stream.array(&[1, 2])?.broadcast([2, 2])?;
        add_reversed!(stream, add, &mut repeated, input, 4)?;
        assert_same(&repeated, &array![[11, 22], [31, 42]]);

        let mut m = stream.ones::<i32>([3, 4])?;
        add_reversed!(stream, add, &mut m.slice_mut(s![..2, ..;-2]), input, 4)?;
        add_reversed!(stream, add, &mut m.slice_mut(s![2, ..]), input, 4)?;
        assert_same(&m, &array![[1, 21, 1, 11], [1, 41, 1, 31], [11, 21, 31, 41]]);
        Ok(())
    });
}

#[test]
fn host_vectors_are_copied_in_and_mutable_ones_back() {
    each_device_alone(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let n = 3_000_001;
        let (mut out, input) = (vec![1; n], (0..n as i32).collect::<Vec<_>>());
        let cost = cost_of(stream, || Ok(add_reversed!(stream, add, &mut out, &input, n)?))?;
        assert!(out.into_iter().eq((1..=n as i32).rev()));
        assert!(cost.kernels == 1 && cost.bytes_up <= 8 * n && cost.bytes_down <= 4 * n, "{cost:?}");
        Ok(())
    });
}

#[test]
fn a_dense_unshared_array_is_passed_without_a_copy() {
    each_device_alone(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let (mut out, input) = (stream.array(&[1; 1000])?, stream.array(&[2; 1000])?);
        let cost = cost_of(stream, || Ok(add_reversed!(stream, add, &mut out, &input, 1000)?))?;
        assert_eq!((cost.kernels, cost.extra_bytes), (1, 0));
        assert_bits(&out, &[3; 1000]);
        Ok(())
    });
}

#[test]
fn null_and_none_are_the_null_pointer() {
    each_device(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let (mut out, input) = (stream.zeros::<i32>(2)?, stream.array(&[10, 20])?);
        add_reversed!(stream, add, &mut out, Null, 2)?;
        add_reversed!(stream, add, &mut out, None::<&OffloadArray<i32>>, 2)?;
        add_reversed!(stream, add, &mut out, Some(&input), 2)?;
        assert_bits(&out, &[18, 8]);
        Ok(())
    });
}

#[test]
fn an_empty_launch_changes_nothing() {
    each_device(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let (mut out, mut empty) = (stream.array(&[7])?, stream.zeros::<i32>(0)?);
        add_reversed!(stream, add, &mut out, &empty, 0)?;
        add_reversed!(stream, add, &mut empty, &[0; 0][..], 0)?;
        assert_bits(&out, &[7]);
        assert_bits(&empty, &[]);
        Ok(())
    });
}

#[test]
fn an_argument_from_another_stream_is_waited_for() {
    each_device(|stream| {
        let (add, other) = (kernel(stream, "add_reversed")?, stream.device().new_stream()?);
        let (mut out, input) = (other.array(&vec![1; 500_000])? + 1, other.array(&vec![10; 500_000])? + 10);
        other.flush()?;
        add_reversed!(stream, add, &mut out, &input, 500_000)?;
        assert_bits(&(input + out), &vec![42; 500_000]);
        Ok(())
    });
}

#[test]
fn scalars_of_every_size_arrive() {
    each_device(|stream| {
        let (scalars, mut out) = (kernel(stream, "scalars")?, [0_i64; 5]);
        let arguments = (&mut out[..], 200_u8, i64::MIN + 1, -300_i16, 1e6_f32, u32::MAX);
        // SAFETY: the kernel writes five elements.
        unsafe { stream.invoke(&scalars, Launch::global([1]), arguments)? };
        assert_eq!(out, [200, i64::MIN + 1, -300, 1_000_000, u32::MAX.into()]);
        Ok(())
    });
}

#[test]
fn a_kernel_takes_32_arguments() {
    macro_rules! check {
        ($($name:ident)*) => {
            each_device(|stream| {
                let names = [$(stringify!($name)),*];
                let (parameters, digits) = (names.join(", int "), names.join(", "));
                let text = format!(
                    "KERNEL gather(GLOBAL int *out, int {parameters}) {{
                        int all[31] = {{{digits}}};
                        if (ID(0, x) == 0) for (int i = 0; i < 31; i++) out[i] = all[i];
                    }}"
                );
                let source = both_dialects(&text).rust("gather", |args| {
                    let (out, $($name),*) = args.unpack()?;
                    <[i32]>::copy_from_slice(first(out), &[$($name),*]);
                    Ok(())
                });
                let gather = stream.device().compile(&source)?.kernel("gather")?;
                let values: [i32; 31] = std::array::from_fn(|at| 7 * at as i32);
                let ([$($name),*], mut out) = (values, [0; 31]);
                // SAFETY: the kernel writes 31 elements.
                unsafe { stream.invoke(&gather, Launch::global([1]), (&mut out[..], $($name),*))? };
                assert_eq!(out, values);
                Ok(())
            })
        };
    }
    fn first(out: &mut [i32]) -> &mut [i32] {
        out
    }
    check!(a0 a1 a2 a3 a4 a5 a6 a7 a8 a9 b0 b1 b2 b3 b4 b5 b6 b7 b8 b9 c0 c1 c2 c3 c4 c5 c6 c7 c8 c9 d0);
}

#[test]
fn axis_0_of_a_launch_is_x() {
    each_device(|stream| {
        let number = kernel(stream, "number")?;
        let expected = ndarray::Array3::from_shape_fn([3, 5, 9], |(k, j, i)| (100 * k + 10 * j + i) as i32);
        for launch in [Launch::global([9, 5, 3]), Launch::global([9, 5, 3]).local([4, 2, 2])] {
            let mut out = stream.full([3, 5, 9], -1)?;
            // SAFETY: the kernel writes 9 × 5 × 3 elements.
            unsafe { stream.invoke(&number, launch, (&mut out, 9, 5, 3))? };
            assert_same(&out, &expected);
        }
        Ok(())
    });
}

#[test]
fn a_launch_is_rounded_up_to_whole_groups() {
    each_device(|stream| {
        if stream.device().backend() != Backend::Cpu {
            let (sizes, mut out) = (kernel(stream, "sizes")?, [0; 2]);
            // SAFETY: the kernel writes two elements.
            unsafe { stream.invoke(&sizes, Launch::global([100]).local([32]), (&mut out[..],))? };
            assert_eq!(out, [32, 128]);
        }
        Ok(())
    });
}

#[test]
fn bools_that_a_kernel_wrote_are_normalised() {
    each_device(|stream| {
        let bytes = kernel(stream, "bytes")?;
        let (mut array, mut host) = (stream.zeros::<bool>(4)?, [false; 4]);
        // SAFETY: the kernel writes four elements.
        unsafe {
            stream.invoke(&bytes, Launch::global([4]), (&mut array, 4))?;
            stream.invoke(&bytes, Launch::global([4]), (&mut host[..], 4))?;
        }
        assert_bits(&array.cast::<u8>(), &[0, 1, 1, 1]);
        assert_eq!(bytemuck::cast_slice::<bool, u8>(&array.to_vec()?), [0, 1, 1, 1]);
        assert_eq!(bytemuck::cast_slice::<bool, u8>(&host), [0, 1, 1, 1]);
        Ok(())
    });
}

#[test]
fn wrong_arguments_are_errors() {
    each_device(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let (one, mut out) = (|| Launch::global([1]), [7]);
        // SAFETY: each call is refused; if it ran, it would touch no element.
        unsafe {
            assert_refused(stream.invoke(&add, one(), (&mut out[..], Null)), &["add_reversed"]);
            assert_refused(stream.invoke(&add, one(), (&mut out[..], Null, 0, 0)), &["add_reversed"]);
            assert_refused(stream.invoke(&add, one(), (&mut out[..], Null, 0_i64)), &["add_reversed"]);
        }
        assert_eq!(out, [7]);
        Ok(())
    });
}

#[test]
fn an_impossible_group_size_is_refused_and_changes_nothing() {
    each_device(|stream| {
        let (add, mut out) = (kernel(stream, "add_reversed")?, stream.array(&[7])?);
        let on_cpu = stream.device().backend() == Backend::Cpu;
        for &local in if on_cpu { &[0][..] } else { &[0, 1 << 20] } {
            // SAFETY: the kernel touches one element.
            let result = unsafe { stream.invoke(&add, Launch::global([1]).local([local]), (&mut out, Null, 1)) };
            assert!(matches!(result, Err(Error::Launch { .. })), "{result:?}");
        }
        assert_bits(&out, &[7]);
        Ok(())
    });
}

#[test]
fn a_kernel_or_array_of_another_device_is_refused() {
    each_device(|stream| {
        let Some(foreign) = foreign_stream(stream)? else { return Ok(()) };
        let (mut here, there) = (stream.array(&[7])?, foreign.array(&[1])?);
        let (own, strange) = (kernel(stream, "add_reversed")?, kernel(&foreign, "add_reversed")?);
        let names = [stream.device().to_string(), foreign.device().to_string()];
        assert_refused(add_reversed!(stream, strange, &mut here, Null, 1), &[&names[0], &names[1]]);
        assert_refused(add_reversed!(stream, own, &mut here, &there, 1), &[&names[0], &names[1]]);
        assert_bits(&here, &[7]);
        Ok(())
    });
}

#[test]
fn a_library_lists_its_kernels() {
    each_device(|stream| {
        let library = library(stream)?;
        assert_mentions(&library.names().join(" "), &["add_reversed", "bytes", "number", "scalars"]);
        assert_refused(library.kernel("numbers"), &["no kernel named `numbers`", "add_reversed", "scalars"]);
        Ok(())
    });
}

#[test]
fn a_failed_build_returns_the_compilers_log() {
    each_device(|stream| {
        assert!(stream.device().compile(&Source::new()).is_err());
        let broken = stream.device().compile(&both_dialects("KERNEL broken(GLOBAL int *out) { *out = undeclared; }"));
        assert_refused(broken, if stream.device().backend() == Backend::Cpu { &[] } else { &["undeclared"] });
        Ok(())
    });
}

#[test]
fn a_panic_in_a_rust_kernel_fails_only_its_mutable_arguments() {
    cpu_alone(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let (mut out, input) = (stream.array(&[1, 2])?, stream.array(&[10, 20])?);
        let before = out.clone();
        // The count is too large, which in Rust is a panic.
        add_reversed!(stream, add, &mut out, &input, 3)?;
        let dependent = &out + &input;
        dependent.eval().ok();
        assert_refused(out.to_vec(), &["add_reversed", "out of bounds"]);
        assert_refused(dependent.to_vec(), &["out of bounds"]);
        assert_refused(stream.sync(), &["out of bounds"]);
        stream.sync()?;
        assert_bits(&(input + before), &[11, 22]);
        out.fill(0);
        assert_bits(&out, &[0, 0]);
        assert_refused(add_reversed!(stream, add, &mut [1, 2][..], Null, 3), &["out of bounds"]);
        Ok(())
    });
}

#[test]
fn a_failed_input_fails_the_kernels_outputs() {
    cpu_alone(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let (mut broken, mut out) = (stream.array(&[1, 2])?, stream.array(&[1, 2])?);
        add_reversed!(stream, add, &mut broken, Null, 3)?;
        let launched = add_reversed!(stream, add, &mut out, &broken, 2);
        assert_refused(launched.and_then(|()| out.to_vec()), &["out of bounds"]);
        Ok(())
    });
}

#[test]
fn a_rust_kernel_that_waits_for_its_own_device_gets_an_error() {
    cpu_alone(|stream| {
        let own = stream.clone();
        let source = Source::new().rust("reenter", move |args| {
            let (out,): (&mut [i32],) = args.unpack()?;
            out[0] = (own.array(&[1])? + 1).item()?;
            Ok(())
        });
        let reenter = stream.device().compile(&source)?.kernel("reenter")?;
        // SAFETY: the kernel is safe Rust.
        assert_refused(unsafe { stream.invoke(&reenter, Launch::global([1]), (&mut [0][..],)) }, &["cannot wait"]);
        Ok(())
    });
}

#[test]
fn a_small_part_of_a_huge_lazy_array_is_computed_alone() {
    each_device(|stream| {
        let (add, huge) = (kernel(stream, "add_reversed")?, stream.ones::<i32>(1 << 40)?);
        let mut part = huge.slice(s![..2]);
        add_reversed!(stream, add, &mut part, &huge.slice(s![5..7]), 2)?;
        assert_bits(&part, &[2, 2]);
        assert_bits(&huge.slice(s![..0]), &[]);
        assert_bits(&huge.slice(s![..2]), &[1, 1]);
        Ok(())
    });
}

#[test]
fn the_cpu_device_lends_host_slices_to_a_kernel() {
    crate::support::cpu_alone(|stream| {
        let source = Source::new().rust("addresses", |args| {
            let (found, other): (&mut [u64], &[f32]) = args.unpack()?;
            std::thread::sleep(std::time::Duration::from_millis(20));
            found.copy_from_slice(&[found.as_ptr() as u64, other.as_ptr() as u64, other[0] as u64]);
            Ok(())
        });
        let kernel = stream.device().compile(&source)?.kernel("addresses")?;
        let (mut found, mut other, mut kept) = ([0_u64; 3], vec![7.0_f32; 5], stream.zeros::<u64>(3)?);
        // SAFETY: the kernel is written in safe Rust.
        let cost =
            cost_of(stream, || Ok(unsafe { stream.invoke(&kernel, Launch::global([1]), (&mut found, &other)) }?))?;
        assert_eq!(found, [found.as_ptr() as u64, other.as_ptr() as u64, 7]);
        assert_eq!((cost.bytes_up, cost.bytes_down, cost.extra_bytes), (0, 0, 0));
        // SAFETY: as above.
        unsafe { stream.invoke(&kernel, Launch::global([1]), (&mut kept, &other))? };
        other.fill(0.0);
        assert_eq!(kept.get([2])?, 7);
        Ok(())
    });
}

#[test]
fn a_rust_kernel_may_return_any_error() {
    cpu_alone(|stream| {
        let source = Source::new().rust("parse", |_| Ok("seven".parse::<i32>().map(drop)?));
        let (parse, mut x) = (stream.device().compile(&source)?.kernel("parse")?, stream.array(&[1])?);
        // SAFETY: the kernel touches nothing.
        unsafe { stream.invoke(&parse, Launch::global([1]), (&mut x,))? };
        assert_refused(x.to_vec(), &["parse", "invalid digit"]);
        Ok(())
    });
}
