//! Runs a kernel of your own on host slices: a matrix product, written for OpenCL, CUDA and the CPU.
//!
//! `cargo run --release --example invoke`

use std::error::Error;

use offload_array::prelude::*;

const OPENCL: &str = "
kernel void matmul(global float *c, global const float *a, global const float *b, uint rows, uint inner, uint columns) {
    uint column = get_global_id(0), row = get_global_id(1);
    if (row >= rows || column >= columns) return;
    float sum = 0;
    for (uint k = 0; k < inner; k++) sum += a[row * inner + k] * b[k * columns + column];
    c[row * columns + column] = sum;
}";

const CUDA: &str = r#"
extern "C" __global__ void matmul(float *c, const float *a, const float *b, unsigned rows, unsigned inner, unsigned columns) {
    unsigned column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= rows || column >= columns) return;
    float sum = 0;
    for (unsigned k = 0; k < inner; k++) sum += a[row * inner + k] * b[k * columns + column];
    c[row * columns + column] = sum;
}"#;

/// A device takes the text for its own back end. A Rust kernel is called once, for the whole launch.
fn source() -> Source {
    Source::new().opencl(OPENCL).cuda(CUDA).rust("matmul", |args| {
        let (c, a, b, _rows, inner, columns): (&mut [f32], &[f32], &[f32], u32, u32, u32) = args.unpack()?;
        for (c_row, a_row) in c.chunks_mut(columns as usize).zip(a.chunks(inner as usize)) {
            c_row.fill(0.0);
            for (a, b_row) in a_row.iter().zip(b.chunks(columns as usize)) {
                c_row.iter_mut().zip(b_row).for_each(|(c, b)| *c += a * b);
            }
        }
        Ok(())
    })
}

fn multiply_and_check() -> Result<(), Box<dyn Error>> {
    let device = Device::best()?;
    let stream = device.new_stream()?;
    let matmul = device.compile(&source())?.kernel("matmul")?;

    // Small whole numbers, so that every order of summing gives the same bits.
    let (rows, inner, columns) = (300, 200, 250);
    let a: Vec<f32> = (0..rows * inner).map(|i| (i % 7) as f32 - 3.0).collect();
    let b: Vec<f32> = (0..inner * columns).map(|i| (i % 11) as f32 - 5.0).collect();
    let mut c = vec![0.0_f32; rows * columns];

    // Axis 0 is x. The library picks a group that the kernel allows, unless `.local([16, 16])` names one. The launch is
    // rounded up to whole groups, which is why the kernels check their bounds.
    let launch = Launch::global([columns, rows]);
    // `&[T]` is copied to the device; `&mut [T]` is copied there and back.
    let arguments = (&mut c[..], &a[..], &b[..], rows as u32, inner as u32, columns as u32);
    // SAFETY: the arguments have the kernel's types, and each slice has the length that the three sizes imply.
    unsafe { stream.invoke(&matmul, launch, arguments)? };

    for (at, &found) in c.iter().enumerate() {
        let (row, column) = (at / columns, at % columns);
        let expected: f32 = (0..inner).map(|k| a[row * inner + k] * b[k * columns + column]).sum();
        if found != expected {
            return Err(format!("element [{row}, {column}] is {found}, not {expected}").into());
        }
    }
    println!("[{rows}, {inner}] × [{inner}, {columns}] on {device} matches a plain loop");
    Ok(())
}

fn main() {
    if let Err(error) = multiply_and_check() {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
