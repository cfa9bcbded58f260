//! pymic's `dgemm` example, with kernels from files: a native library on the CPU, OpenCL C, and a CUDA template.
//!
//! `cargo run --release --example dgemm -- [FOLDER]`, where the folder holds the kernels (default: `examples/dgemm`).
//! For the CPU device it builds `dgemm.c` with `cc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use offload_array::Kernel;
use offload_array::ndarray::Array2;
use offload_array::prelude::*;

const TILE: usize = 16;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn load_dgemm(device: &Device, folder: &Path) -> Outcome<Kernel> {
    let source =
        Source::new().opencl_file(folder.join("dgemm.cl")).cuda_file(folder.join("gemm.cu")).define("TILE", TILE);
    Ok(match device.backend() {
        Backend::Cuda => device.compile(&source.instantiate("gemm<double>"))?.kernel("gemm<double>")?,
        Backend::OpenCl => device.compile(&source)?.kernel("dgemm")?,
        _ => {
            let scratch = tempfile::tempdir()?;
            let library = scratch.path().join("libdgemm.so");
            let mut cc = Command::new("cc");
            cc.args(["-O3", "-shared", "-fPIC", "-o"]).arg(&library).arg(std::path::absolute(folder)?.join("dgemm.c"));
            if !cc.status().map_err(|error| format!("cannot run cc: {error}"))?.success() {
                return Err("cc cannot build dgemm.c".into());
            }
            // SAFETY: the library is the one just built, which has no initialisers.
            unsafe { device.load_library(&library) }?.kernel("dgemm")?
        }
    })
}

fn run(folder: &Path) -> Outcome<()> {
    let device = Device::best_for::<f64>()?;
    let (stream, dgemm) = (device.new_stream()?, load_dgemm(&device, folder)?);

    // Small whole numbers, so that every order of summing gives the same bits.
    let (m, n, k, alpha, beta) = (300, 250, 200, 2.0, 3.0);
    let matrix =
        |shape: [usize; 2]| Array2::from_shape_fn(shape, |(row, column)| ((3 * row + column) % 11) as f64 - 5.0);
    let (a, b, mut c) = (matrix([m, k]), matrix([k, n]), matrix([m, n]));
    let expected = alpha * a.dot(&b) + beta * &c;

    let (device_a, device_b, mut bound_c) = (stream.array(&a)?, stream.array(&b)?, stream.bind(&mut c)?);
    let start = stream.record()?;
    let arguments = (&device_a, &device_b, &mut bound_c, m as i64, n as i64, k as i64, alpha, beta);
    // SAFETY: the arguments have the kernel's types, and each matrix has the shape that the three sizes imply.
    unsafe { stream.invoke(&dgemm, Launch::global([n, m]).local([TILE, TILE]), arguments)? };
    let time = stream.record()?.duration_since(&start)?;
    bound_c.update_host()?;

    if c != expected {
        return Err("the result is not ndarray's".into());
    }
    println!("`{}` on {device} took {time:.2?}, and matches ndarray", dgemm.name());
    Ok(())
}

fn main() -> ExitCode {
    let folder = std::env::args_os().nth(1).map_or_else(|| PathBuf::from("examples/dgemm"), PathBuf::from);
    run(&folder).inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
