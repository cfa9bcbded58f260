//! The public surface, as a user writes it, on each device that `OFFLOAD_TEST_DEVICES` names (else on the best one).

use std::sync::{Mutex, PoisonError};

use offload_array::ndarray::array;
use offload_array::portable::{BufMut, Portable, Val};
use offload_array::prelude::*;
use offload_array::{Float, Result, concatenate};

fn each_device(test: impl Fn(Stream) -> Result<()>) -> Result<()> {
    // Counters are per device, so the tests take turns.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    match std::env::var("OFFLOAD_TEST_DEVICES") {
        Ok(names) => names.split(',').try_for_each(|name| test(Device::open(name.trim())?.new_stream()?)),
        Err(_) => test(Device::best_for::<f64>()?.new_stream()?),
    }
}

#[test]
fn operators_broadcast_over_arrays_scalars_and_host_data() -> Result<()> {
    each_device(|stream| {
        let mut a = stream.array(&array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])?;
        let row = stream.array(&[10.0_f64, 20.0, 30.0])?;
        a *= 2.0;
        a += &row;
        a -= &array![[2.0], [8.0]];
        assert_eq!(a.to_ndarray()?, array![[10.0, 22.0, 34.0], [10.0, 22.0, 34.0]].into_dyn());
        assert_eq!((60.0 / &row).pow(2.0).to_vec()?, [36.0, 9.0, 4.0]);
        assert_eq!((-&row).abs().reverse().to_vec()?, [30.0, 20.0, 10.0]);
        assert_eq!(row.greater(15.0).if_else(&row, 0.0).to_vec()?, [0.0, 20.0, 30.0]);

        let message = a.try_add(a.t()).unwrap_err().to_string();
        assert!(message.contains("[2, 3]") && message.contains("[3, 2]"));
        Ok(())
    })
}

#[test]
fn complex_numbers_and_casts() -> Result<()> {
    each_device(|stream| {
        let z = stream.array(&[Complex64::new(3.0, 4.0), Complex64::new(0.0, -2.0)])?;
        let length: OffloadArray<f64> = z.abs();
        assert_eq!(length.cast::<i32>().to_vec()?, [5, 2]);
        assert_eq!((z.conj() * &length * 2.0).im().to_vec()?, [-40.0, 8.0]);
        let mut w = length.to_complex(1.0);
        w *= 2.0;
        assert_eq!(w.get([1])?, Complex64::new(4.0, 2.0));
        Ok(())
    })
}

#[test]
fn arrays_are_values_and_only_mut_changes_them() -> Result<()> {
    each_device(|stream| {
        let mut a = stream.arange(0_i32, 6, 1)?;
        let (copy, doubled, head) = (a.clone(), &a * 2, a.slice(s![..2]));
        a.slice_assign(s![1..], a.slice(s![..-1]));
        a.slice_mut(s![..;2]).add_assign(100);
        a.slice_mut(s![-1..]).fill(7);
        assert_eq!(a.to_vec()?, [100, 0, 101, 2, 103, 7]);
        assert_eq!(copy.to_vec()?, [0, 1, 2, 3, 4, 5]);
        assert_eq!(doubled.to_vec()?, [0, 2, 4, 6, 8, 10]);
        assert_eq!(head.to_vec()?, [0, 1]);
        a.slice_sub_assign(s![..2], a.slice(s![2..4]));
        assert_eq!((a.get([0])?, a.slice(s![..3]).to_string()), (-1, "[-1, -2, 101]".into()));
        Ok(())
    })
}

#[test]
fn an_expression_is_one_kernel_whatever_its_scalars() -> Result<()> {
    each_device(|stream| {
        let x = stream.array(&vec![3.0_f32; 100_000])?;
        let run = |k: f32| ((k * &x + 4.0).sqrt() * x.reverse()).to_vec();
        assert_eq!(run(4.0)?[0], 12.0);
        let before = stream.device().stats();
        assert_eq!(run(7.0)?[99_999], 15.0);
        let after = stream.device().stats();
        assert_eq!((after.launches - before.launches, after.compiles - before.compiles), (1, 0));
        Ok(())
    })
}

#[test]
fn invoke_copies_host_slices_in_and_out() -> Result<()> {
    each_device(|stream| {
        let source = Source::new()
            .opencl(
                "kernel void axpy(global float *y, global const float *x, float a, uint n) {
                     size_t i = get_global_id(0);
                     if (i < n) y[i] += a * x[i];
                 }",
            )
            .cuda(
                r#"extern "C" __global__ void axpy(float *y, const float *x, float a, unsigned n) {
                     unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
                     if (i < n) y[i] += a * x[i];
                 }"#,
            )
            .rust("axpy", |args| {
                let (y, x, a, _n): (&mut [f32], &[f32], f32, u32) = args.unpack()?;
                y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
                Ok(())
            });
        let library = stream.device().compile(&source)?;
        assert!(library.kernel("axby").unwrap_err().to_string().contains("axpy"));
        let axpy = library.kernel("axpy")?;

        let mut host = vec![1.0_f32, 2.0, 3.0];
        let mut x = stream.ones::<f32>(3)?;
        // SAFETY: in both calls the kernel touches n = 3 elements of buffers that hold 3.
        unsafe {
            stream.invoke(&axpy, Launch::global([3]), (&mut host[..], &x, 10.0_f32, 3_u32))?;
            stream.invoke(&axpy, Launch::global([3]), (&mut x, &host[..], 2.0_f32, 3_u32))?;
        }
        assert_eq!(host, [11.0, 12.0, 13.0]);
        assert_eq!(x.to_vec()?, [23.0, 25.0, 27.0]);
        Ok(())
    })
}

#[test]
fn a_bound_array_mirrors_host_memory_on_request() -> Result<()> {
    each_device(|stream| {
        let mut host = [1_i64, 2, 3];
        let mut bound = stream.bind(&mut host)?;
        *bound *= 5;
        assert_eq!(bound.host(), &[1, 2, 3]);
        bound.update_host()?;
        bound.host_mut()[0] = 0;
        bound.update_device()?;
        assert_eq!(bound.to_vec()?, [0, 10, 15]);
        Ok(())
    })
}

fn softmax<T: Float>(x: &OffloadArray<T>) -> OffloadArray<T> {
    let e = (x - x.max_axis(Axis(1)).insert_axis(Axis(1))).exp();
    &e / e.sum_axis(Axis(1)).slice(s![.., NewAxis])
}

fn logistic<T: Float>(x: &OffloadArray<T>, rate: T) -> OffloadArray<T> {
    T::one() / ((-rate * T::of(0.5) * x).exp() + T::one())
}

#[test]
fn reductions_stay_on_the_device_until_read() -> Result<()> {
    each_device(|stream| {
        let x = stream.linspace(0.0_f64, 5.0, 6)?.reshape([2, 3])?;
        assert_eq!((&x - x.mean()).abs().max().item()?, 2.5);
        assert_eq!(x.argmax_axis(Axis(0)).to_vec()?, [1_i64, 1, 1]);
        assert_eq!(logistic(&x, 3.0).min().item()?, 0.5);
        assert!((softmax(&x).sum().item()? - 2.0).abs() < 1e-12);
        Ok(())
    })
}

#[test]
fn products_ordering_and_selection() -> Result<()> {
    each_device(|stream| {
        let m = stream.array(&array![[1.0, 2.0], [3.0, 4.0]])?;
        assert_eq!(m.dot(m.t()).to_vec()?, [5.0, 11.0, 11.0, 25.0]);
        let v = stream.array(&[30_i32, 10, 20])?;
        assert_eq!(v.select(Axis(0), v.argsort(Axis(0))).cumsum(Axis(0)).to_vec()?, [10, 30, 60]);
        let large = v.filter(v.greater(15))?;
        assert_eq!(concatenate(Axis(0), &[&large, &v.roll(Axis(0), 1)])?.to_vec()?, [30, 20, 20, 30, 10]);
        let mut bins = stream.zeros::<i32>(2)?;
        bins.scatter_add(Axis(0), &stream.array(&[1_i64, 0, 1])?, &v);
        assert_eq!(bins.to_vec()?, [10, 50]);
        assert!(m.rfft(Axis(1)).irfft(Axis(1), 2).all_close(&m, 1e-12, 0.0)?);
        Ok(())
    })
}

#[test]
fn portable_kernels_split_at_global_barriers() -> Result<()> {
    let rotate = Portable::new("rotate", |k, (a, by): (BufMut<f32>, Val<i64>)| {
        let i = k.global_id(0);
        let mine = a.get(i); // saved across the barrier
        k.global_barrier();
        a.set((i + by).rem_floor(a.len()), mine);
    })?;
    let smooth = Portable::new("smooth", |k, (u, steps): (BufMut<f32>, Val<i64>)| {
        let (i, l, tile) = (k.global_id(0), k.local_id(0), k.local::<f32>(66));
        k.for_range(0, steps, |_| {
            tile.set(l + 1, u.get(i));
            k.when(l.equal(0), || tile.set(0, u.get((i - 1).maximum(0))));
            k.when(l.equal(63), || tile.set(65, u.get((i + 1).minimum(u.len() - 1))));
            k.local_barrier();
            let next = 0.5 * (tile.get(l) + tile.get(l + 2));
            k.global_barrier();
            u.set(i, next);
            k.global_barrier();
        });
    })?;
    each_device(|stream| {
        let mut a = stream.arange(0.0_f32, 128.0, 1.0)?;
        stream.run(&rotate, Launch::global([128]), (&mut a, 1))?;
        stream.run(&smooth, Launch::global([128]).local([64]), (&mut a, 2))?;
        assert_eq!(a.to_vec()?[..3], [63.75, 32.25, 33.0]);
        Ok(())
    })
}

#[test]
fn cuda_templates_and_module_globals() -> Result<()> {
    let source = Source::new()
        .cuda(
            "__constant__ float gain[1];
             template <class T> __global__ void scale(T *x, unsigned n) {
                 unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
                 if (i < n) x[i] *= gain[0];
             }",
        )
        .option("-std=c++17")
        .instantiate("scale<float>");
    each_device(|stream| {
        let library = stream.device().compile(&source);
        if stream.device().backend() != Backend::Cuda {
            assert!(library.is_err(), "the source has no text for this back end");
            return Ok(());
        }
        let library = library?;
        stream.write_global(&library, "gain", &[2.0_f32])?;
        assert_eq!(stream.read_global::<f32>(&library, "gain")?, [2.0]);
        let (scale, mut x) = (library.kernel("scale<float>")?, stream.ones::<f32>(300)?);
        // SAFETY: the kernel touches 300 elements.
        unsafe { stream.invoke(&scale, Launch::global([300]).local([256]), (&mut x, 300_u32))? };
        assert_eq!(x.sum().item()?, 600.0);
        Ok(())
    })
}
