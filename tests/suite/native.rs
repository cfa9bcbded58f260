//! Foreign code: shared objects as kernels, and the driver's own handles.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::{env, fs};

use offload_array::NativeHandles;
use offload_array::prelude::*;

use crate::process::{Scratch, assert_passes, is_child, rerun};
use crate::samples::assert_bits;
use crate::support::{Outcome, assert_refused, cpu_alone, each_compiler, each_device};

const C: &str = "
    #include <stdint.h>
    #include <string.h>
    int exported_data = 1;
    static int calls;
    void axpy(double *y, const double *x, double *a, const int64_t *n) {
        for (int64_t i = 0; i < *n; i++) y[i] += *a * (x ? x[i] : 1.0);
        *a = 0;
    }
    void many(double *out, int8_t *a, uint16_t *b, int32_t *c, float *d, double *z, int64_t *e, int32_t *f) {
        out[0] = *a; out[1] = *b; out[2] = *c; out[3] = *d; out[4] = z[0]; out[5] = z[1]; out[6] = *e; out[7] = *f;
    }
    void tick(void) { calls++; }
    void mark(unsigned char *flags, int32_t *n) { memset(flags, 2 * calls, *n); }
";

fn build(folder: &Path) -> Outcome<PathBuf> {
    let (source, library) = (folder.join("sample.c"), folder.join("libsample.so"));
    fs::write(&source, C)?;
    assert!(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(&source).status()?.success());
    Ok(library)
}

#[test]
fn a_c_function_receives_every_argument_as_a_pointer() {
    cpu_alone(|stream| {
        let scratch = Scratch::new()?;
        // SAFETY: the library is the one above.
        let library = unsafe { stream.device().load_library(build(&scratch.0)?)? };
        assert_eq!(library.names(), ["axpy", "many", "mark", "tick"]);
        assert_refused(library.kernel("memset"), &["axpy, many"]);
        let (axpy, once) = (library.kernel("axpy")?, Launch::global([1]));
        let (mut y, x, mut out) = (stream.array(&[1.0, 2.0])?, stream.array(&[20.0, 10.0])?, [0.0; 8]);
        let (before, mut flags) = (y.clone(), stream.zeros::<bool>(3)?);
        // SAFETY: the arguments have the functions' types and lengths.
        unsafe {
            stream.invoke(&axpy, once, (&mut y, &x.reverse(), 3.0, 2_i64))?;
            stream.invoke(&axpy, once, (&mut y, Null, 0.5, 2_i64))?;
            let many = (&mut out, -1_i8, 65535_u16, -3, 0.5_f32, Complex64::new(5.0, 6.0), 1_i64 << 40, 8);
            stream.invoke(&library.kernel("many")?, once, many)?;
            stream.invoke(&library.kernel("tick")?, once, ())?;
            stream.invoke(&library.kernel("mark")?, once, (&mut flags, 2))?;
        }
        assert_bits(&y, &[31.5, 62.5]);
        assert_bits(&before, &[1.0, 2.0]);
        assert_eq!(out, [-1.0, 65535.0, -3.0, 0.5, 5.0, 6.0, 2.0_f64.powi(40), 8.0]);
        assert_eq!(bytemuck::cast_slice::<bool, u8>(&flags.to_vec()?), [1, 1, 0]);
        Ok(())
    });
}

#[test]
fn a_name_is_looked_up_in_the_library_path() -> Outcome {
    if is_child() {
        // SAFETY: the only library there is the one above.
        let load = |name: &str| unsafe { Device::cpu().load_library(name) };
        for name in ["sample", "libsample", "libsample.so"] {
            assert_eq!(load(name)?.names().len(), 4);
        }
        assert_refused(load("other"), &["OFFLOAD_LIBRARY_PATH", "/nowhere/libother.so", "/nowhere/other.so"]);
        assert_refused(load("sample.c"), &["sample.c", "not a shared object"]);
        assert_refused(load("/nowhere/sample"), &["/nowhere/sample", "No such file"]);
        return Ok(());
    }
    let scratch = Scratch::new()?;
    build(&scratch.0)?;
    let path = env::join_paths([Path::new("/nowhere"), &scratch.0])?;
    assert_passes(rerun("native::a_name_is_looked_up_in_the_library_path")?.env("OFFLOAD_LIBRARY_PATH", path).spawn()?);
    Ok(())
}

#[test]
fn only_the_cpu_device_loads_a_native_library() {
    each_compiler(|stream| {
        // SAFETY: the call is refused.
        assert_refused(unsafe { stream.device().load_library("sample") }, &["only the CPU device"]);
        Ok(())
    });
}

/// Copies bytes from the second buffer to the first, as another library would: through the driver, without waiting.
///
/// # Safety
/// Both buffers must have that many.
unsafe fn copy_natively(
    backend: Backend,
    NativeHandles { queue, context, buffers, .. }: NativeHandles<'_>,
    bytes: usize,
) {
    type Handle = *mut c_void;
    type CudaCopy = unsafe extern "C" fn(Handle, Handle, usize, Handle) -> i32;
    type ClCopy =
        unsafe extern "C" fn(Handle, Handle, Handle, usize, usize, usize, u32, *const Handle, *mut Handle) -> i32;
    assert_eq!([queue.is_null(), context.is_null()], [backend == Backend::Cpu; 2]);
    // SAFETY: the libraries are loaded already, these are their functions' types, and the caller vouches for the sizes.
    let status = unsafe {
        match backend {
            Backend::Cuda => {
                let driver = libloading::Library::new("libcuda.so.1").unwrap();
                driver.get::<CudaCopy>("cuMemcpyDtoDAsync_v2").unwrap()(buffers[0], buffers[1], bytes, queue)
            }
            Backend::OpenCl => {
                let driver = libloading::Library::new("libOpenCL.so.1").unwrap();
                driver.get::<ClCopy>("clEnqueueCopyBuffer").unwrap()(
                    queue,
                    buffers[1],
                    buffers[0],
                    0,
                    0,
                    bytes,
                    0,
                    null(),
                    null_mut(),
                )
            }
            _ => return buffers[0].copy_from(buffers[1], bytes),
        }
    };
    assert_eq!(status, 0);
}

#[test]
fn native_work_is_ordered_with_the_arrays_other_uses() {
    each_device(|stream| {
        const LEN: usize = 1 << 21;
        let (other, backend) = (stream.device().new_stream()?, stream.device().backend());
        let mut target = other.zeros::<i32>(LEN)?;
        for round in 0..4 {
            let (source, before) = (other.arange(0, LEN as i32, 1)? % 7 + round, target.clone());
            source.eval()?;
            // SAFETY: both arrays have these bytes.
            unsafe { stream.with_native((&mut target, &source), |native| copy_natively(backend, native, 4 * LEN))? };
            let expected = (0..LEN as i32).map(|at| at % 7 + round).sum::<i32>();
            assert_eq!(target.sum().item()?, expected);
            assert_eq!(before.get([1])?, round);
        }
        Ok(())
    });
}

#[test]
fn a_panic_in_native_work_leaves_the_arrays_usable() {
    each_device(|stream| {
        let (mut target, backend) = (stream.array(&[1, 2])?, stream.device().backend());
        // SAFETY: both arrays have eight bytes.
        let lend = AssertUnwindSafe(|| unsafe {
            stream.with_native((&mut target, &[3, 4]), |native| {
                copy_natively(backend, native, 8);
                std::panic::resume_unwind(Box::new(()))
            })
        });
        assert!(catch_unwind(lend).is_err());
        assert_bits(&target, &[3, 4]);
        // SAFETY: the call is refused.
        assert_refused(unsafe { stream.with_native((&target, 5), |_| ()) }, &["argument 2", "5_i32"]);
        Ok(())
    });
}
