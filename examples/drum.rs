//! Finds the lowest modes of an L-shaped drum, as eigenvectors of its Laplacian, and draws them.
//!
//! `cargo run --release --example drum -- [drum.png]`

use std::error::Error;
use std::f32::consts::PI;
use std::fs::File;
use std::io::BufWriter;

use offload_array::prelude::*;
use offload_array::stack;

/// The drum is three unit squares, each of so many cells a side.
const CELLS: usize = 16;
/// The points inside the square around it.
const SIDE: usize = 2 * CELLS - 1;
/// The picture has so many rows and columns of modes, and so many pixels for a cell.
const PANELS: [usize; 2] = [3, 4];
const ZOOM: usize = 6;

type Array = OffloadArray<f32>;

/// Joins a stack of fields into one picture: red and blue for the two signs, and grey off the drum.
fn write_picture(path: &str, modes: &Array, skin: &Array) -> Result<(), Box<dyn Error>> {
    // Each pixel is a mean of the nearest points, weighted by their distances.
    let (stream, pixels) = (modes.stream(), 2 * CELLS * ZOOM);
    let places = stream.arange(0.5, pixels as f32, 1.0)?.insert_axis(Axis(1)) / ZOOM as f32;
    let weights = (1.0 - (places - stream.arange(1.0, (SIDE + 1) as f32, 1.0)?).abs()).maximum(0.0);
    let zoomed = |fields: &Array| weights.matmul(fields).matmul(weights.t());
    let share = zoomed(modes) / modes.abs().max_axis(Axis(2)).max_axis(Axis(1)).reshape([modes.shape()[0], 1, 1])?;

    let channels = [1.0 + share.minimum(0.0), 1.0 - share.abs(), 1.0 - share.maximum(0.0)];
    let colours = zoomed(skin).greater(0.0).insert_axis(Axis(2)).if_else(stack(Axis(3), &channels)?, 0.8);
    let framed = colours.pad(&[(0, 0), (ZOOM, ZOOM), (ZOOM, ZOOM), (0, 0)], Pad::Constant(0.8));
    let panel = pixels + 2 * ZOOM;
    let picture = framed.reshape([PANELS[0], PANELS[1], panel, panel, 3])?.permuted_axes([0, 2, 1, 3, 4]);

    let [height, width] = PANELS.map(|count| (count * panel) as u32);
    let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), width, height);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&(255.0 * picture).cast::<u8>().to_vec()?)?;
    Ok(writer.finish()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (path, stream) = (std::env::args().nth(1).unwrap_or_else(|| "drum.png".into()), Device::best()?.new_stream()?);
    let mut skin = stream.ones::<f32>([SIDE, SIDE])?;
    skin.slice_assign(s![..CELLS, CELLS - 1..], 0.0);
    let points = skin.flatten().nonzero()?.remove(0);

    // −∇² on the whole square, and then on the drum's points alone. The others are held at 0.
    let eye = stream.eye::<f32>(SIDE)?;
    let beside = eye.roll(Axis(0), 1).tril(-1);
    let line = (2.0 * &eye - &beside - beside.t()) * (CELLS * CELLS) as f32;
    let laplacian = (line.kron(&eye) + eye.kron(&line)).select(Axis(0), &points).select(Axis(1), &points);
    let (values, vectors) = laplacian.eigh()?;

    let count = PANELS[0] * PANELS[1];
    let mut modes = stream.zeros::<f32>([count, SIDE * SIDE])?;
    modes.put(Axis(1), &points, vectors.slice(s![.., ..count]).t());
    write_picture(&path, &modes.reshape([count, SIDE, SIDE])?, &skin)
        .map_err(|error| format!("cannot write {path}: {error}"))?;
    let pitches = (values.slice(s![..count]) / values.get([0])?).sqrt();
    println!("{} points on {}; wrote {path}\npitches over the lowest: {pitches:.3}", points.len(), stream.device());

    // The third mode is the lowest of each square, whose value is known exactly.
    let (found, exact) = (values.get([2])?, 8.0 * (CELLS as f32 * (PI / (2 * CELLS) as f32).sin()).powi(2));
    if (found / exact - 1.0).abs() > 1e-3 {
        return Err(format!("the third eigenvalue is {found}, and not {exact}").into());
    }
    Ok(())
}
