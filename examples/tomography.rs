//! Reconstructs a head phantom from noisy X-ray projections: flat field, median filter, ramp filter and back-projection.
//! It draws the phantom, the sinogram and the result side by side.
//!
//! `cargo run --release --example tomography -- [tomography.png]`

use std::error::Error;
use std::f32::consts::PI;
use std::fs::File;
use std::io::BufWriter;

use offload_array::ndarray::{MeshIndex, array};
use offload_array::prelude::*;
use offload_array::{concatenate, meshgrid};

/// The number of the detector's cells, of the angles, and of the image's rows and columns.
const SIZE: usize = 256;
const PHOTONS: f32 = 1e6;

type Array = OffloadArray<f32>;

/// Shepp and Logan's phantom (1974), with Toft's contrasts (1996). Each ellipse has a density, two half axes, a centre and a tilt.
fn ellipses(stream: &Stream) -> Result<[Array; 6], Box<dyn Error>> {
    let table = stream.array(&array![
        [1.0_f32, 0.69, 0.92, 0.0, 0.0, 0.0],
        [-0.8, 0.6624, 0.874, 0.0, -0.0184, 0.0],
        [-0.2, 0.11, 0.31, 0.22, 0.0, -18.0],
        [-0.2, 0.16, 0.41, -0.22, 0.0, 18.0],
        [0.1, 0.21, 0.25, 0.0, 0.35, 0.0],
        [0.1, 0.046, 0.046, 0.0, 0.1, 0.0],
        [0.1, 0.046, 0.046, 0.0, -0.1, 0.0],
        [0.1, 0.046, 0.023, -0.08, -0.605, 0.0],
        [0.1, 0.023, 0.023, 0.0, -0.606, 0.0],
        [0.1, 0.023, 0.046, 0.06, -0.605, 0.0],
    ])?;
    Ok(std::array::from_fn(|k| table.slice(s![.., k, NewAxis, NewAxis])))
}

fn phantom([density, a, b, x0, y0, tilt]: &[Array; 6], x: &Array, y: &Array) -> Array {
    let ((sin, cos), dx, dy) = (tilt.to_radians().sin_cos(), x - x0, y - y0);
    let is_inside = ((&dx * &cos + &dy * &sin) / a).hypot((dy * cos - dx * sin) / b).less(1.0);
    is_inside.if_else(density, 0.0).over(0).sum()
}

/// The exact integrals of the density along the rays at some angles and distances from the centre.
fn projections([density, a, b, x0, y0, tilt]: &[Array; 6], angles: &Array, distances: &Array) -> Array {
    let turned = angles - tilt.to_radians();
    let width = (a * turned.cos()).powi(2) + (b * turned.sin()).powi(2);
    let offset = distances - x0 * angles.cos() - y0 * angles.sin();
    (2.0 * density * a * b * (&width - offset.powi(2)).maximum(0.0).sqrt() / width).over(0).sum()
}

/// Ram and Lak's filter, with the rows padded so that their ends do not meet.
fn ramp_filtered(sinogram: &Array, spacing: f32) -> Result<Array, Box<dyn Error>> {
    let steps = sinogram.stream().fftfreq(2 * SIZE, 0.5 / SIZE as f32)?.round();
    let kernel = steps.equal(0.0).if_else(0.25, -(&steps % 2.0).abs() / (PI * &steps).powi(2)) / spacing;
    let spectrum = sinogram.pad(&[(0, 0), (0, SIZE)], Pad::Constant(0.0)).rfft(Axis(1)) * kernel.rfft(Axis(0));
    Ok(spectrum.irfft(Axis(1), 2 * SIZE).slice(s![.., ..SIZE]))
}

fn write_picture(path: &str, panels: &[Array]) -> Result<(), Box<dyn Error>> {
    let picture = (255.0 * concatenate(Axis(1), panels)?).cast::<u8>();
    let encoder =
        png::Encoder::new(BufWriter::new(File::create(path)?), picture.ncols() as u32, picture.nrows() as u32);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&picture.to_vec()?)?;
    Ok(writer.finish()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).unwrap_or_else(|| "tomography.png".into());
    let (stream, spacing) = (Device::best()?.new_stream()?, 2.0 / (SIZE - 1) as f32);
    let (head, cells, mut random) = (ellipses(&stream)?, stream.linspace(-1.0_f32, 1.0, SIZE)?, stream.random(1));
    let views = stream.arange(0.0, SIZE as f32, 1.0)?;
    let angles = &views * (PI / SIZE as f32);

    // The scan: each cell has a gain of its own, photons are counted, and stray ones saturate a cell now and then.
    let beam = PHOTONS * random.uniform(SIZE, 0.7..1.3)?;
    let flats = random.poisson([20, SIZE], &beam)?.cast::<f32>();
    let absorbed = projections(&head, &angles.insert_axis(Axis(1)), &cells);
    let mut counts = random.poisson([SIZE, SIZE], &beam * (-absorbed).exp())?.cast::<f32>();
    counts.assign_where(random.uniform([SIZE, SIZE], 0.0_f32..1.0)?.less(0.002), 4.0 * PHOTONS);

    // The reconstruction.
    let sinogram = -(counts / flats.over(0).mean()).ln();
    let median = sinogram.pad(&[(1, 1); 2], Pad::Edge).windows([3, 3]).over([2, 3]).median();
    let sinogram = (&median - &sinogram).greater(0.3).if_else(median, sinogram);
    let [x, y] = meshgrid(&[&cells, &cells.reverse()], MeshIndex::XY)?;
    let (sin, cos) = angles.reshape([SIZE, 1, 1])?.sin_cos();
    let hits = (&x * cos + &y * sin + 1.0) / spacing;
    let rays = ramp_filtered(&sinogram, spacing)?.sample(&[views.reshape([SIZE, 1, 1])?, hits]);
    let image = x.hypot(&y).less(0.98).if_else(PI * rays.over(0).mean(), 0.0);

    let truth = phantom(&head, &x, &y);
    write_picture(&path, &[2.0 * &truth, &sinogram / sinogram.max(), 2.0 * &image])
        .map_err(|error| format!("cannot write {path}: {error}"))?;
    // The sharp edges of the skull are blurred, so the errors there are large.
    let errors = (image - truth).abs();
    let (typical, mean) = (errors.over(..).median().item()?, errors.mean().item()?);
    println!(
        "{SIZE} views on {}; wrote {path}\nerror of the density: median {typical:.4}, mean {mean:.4}",
        stream.device()
    );
    if typical < 0.01 && mean < 0.025 { Ok(()) } else { Err("the image differs from the phantom".into()) }
}
