//! Shades an elevation grid with plain operators on the best device, and writes a grey PNG.
//!
//! `cargo run --release --example hillshade -- [FILE] [--cell WIDTH,HEIGHT] [--out hillshade.png]`

#![allow(clippy::reversed_empty_ranges, reason = "`s![1..-1]` counts from the end")]

use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use offload_array::prelude::*;
use offload_array::{DType, Npy, Npz};

const USAGE: &str = "\
usage: hillshade [FILE] [--cell WIDTH,HEIGHT] [--out hillshade.png]

  FILE    elevations, north at the top: a .npy file, or a .npz file with one 2-D array
          (default: a made-up terrain)
  --cell  the size of a cell, in the unit of the elevations (default: 30,30)
  --out   the picture to write (default: hillshade.png)";

/// The sun's bearing, clockwise from north, and its height above the horizon.
const AZIMUTH: f32 = 315_f32.to_radians();
const ALTITUDE: f32 = 45_f32.to_radians();

/// Every device has `f32`, and it resolves a millimetre on the highest mountain.
type Grid = OffloadArray<f32>;
type Outcome<T> = Result<T, Box<dyn Error>>;

/// The rise towards the east and towards the north, by Horn's method, for every cell but the rim.
fn gradient(elevation: &Grid, [width, height]: [f32; 2]) -> (Grid, Grid) {
    let at = |slice| elevation.slice(slice);
    let (a, b, c) = (at(s![..-2, ..-2]), at(s![..-2, 1..-1]), at(s![..-2, 2..]));
    let (d, f) = (at(s![1..-1, ..-2]), at(s![1..-1, 2..]));
    let (g, h, i) = (at(s![2.., ..-2]), at(s![2.., 1..-1]), at(s![2.., 2..]));
    let east = ((&c + 2.0 * f + &i) - (&a + 2.0 * d + &g)) / (8.0 * width);
    let north = ((a + 2.0 * b + c) - (g + 2.0 * h + i)) / (8.0 * height);
    (east, north)
}

/// The brightness of each cell, from 1 to 255, and 0 beside a NaN. All of it fuses into one kernel.
fn hillshade(elevation: &Grid, cell: [f32; 2]) -> OffloadArray<u8> {
    let (p, q) = gradient(elevation, cell);
    let towards_sun = &p * AZIMUTH.sin() + &q * AZIMUTH.cos();
    let light = (ALTITUDE.sin() - ALTITUDE.cos() * towards_sun) / (&p * &p + &q * &q + 1.0).sqrt();
    (light.maximum(0.0) * 254.0 + 1.0).round().cast()
}

/// The steepest and the mean slope in degrees, over the cells that are not beside a NaN.
fn slopes(elevation: &Grid, cell: [f32; 2]) -> offload_array::Result<(f32, f32)> {
    let (steepest, mean) = {
        let (p, q) = gradient(elevation, cell);
        let slope = p.hypot(q).atan().to_degrees();
        let known = !slope.is_nan();
        let slope = known.if_else(slope, 0.0_f32);
        (slope.max(), slope.sum() / known.count_nonzero().cast::<f32>())
    };
    Ok((steepest.item()?, mean.item()?))
}

/// Mountains from ridged waves, each finer than the last and bent by those before it.
fn made_up_terrain(stream: &Stream) -> offload_array::Result<Grid> {
    let x = stream.linspace(0.0_f32, 8.0, 1026)?;
    let y = stream.linspace(0.0_f32, 6.0, 770)?.insert_axis(Axis(1));
    let mut terrain = stream.zeros::<f32>([y.len(), x.len()])?;
    for octave in 0..9 {
        let (frequency, (sin, cos)) = (1.7_f32.powi(octave), (2.4 * octave as f32 + 0.5).sin_cos());
        let (along, across) = ((&x * cos + &y * sin) * frequency, (&y * cos - &x * sin) * frequency);
        let wave = (along + (across * 0.8).sin() + &terrain * (0.002 * frequency.sqrt())).sin();
        terrain += (1.0 - wave.abs()) * (900.0 / frequency);
    }
    Ok(terrain)
}

/// The only 2-D array of an archive.
fn grid_in_archive(path: &Path) -> Outcome<Npy> {
    let archive = Npz::open(path)?;
    let (mut grids, mut unreadable) = (Vec::new(), None);
    for name in archive.names() {
        match archive.member(name) {
            Ok(array) if array.shape().len() == 2 => grids.push(array),
            Ok(_) => {}
            // It may be a label that we have no use for, so it matters only if no grid turns up.
            Err(error) => unreadable = Some(error),
        }
    }
    match (grids.len(), unreadable) {
        (1, _) => Ok(grids.remove(0)),
        (0, Some(error)) => Err(error.into()),
        (count, _) => {
            let names = archive.names();
            Err(format!("{}: {count} of its arrays {names:?} are 2-D; exactly one must be", path.display()).into())
        }
    }
}

fn load_terrain(stream: &Stream, path: &Path) -> Outcome<Grid> {
    let is_archive = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"));
    let array = if is_archive { grid_in_archive(path)? } else { Npy::open(path)? };
    if matches!(array.dtype(), DType::Complex32 | DType::Complex64) {
        return Err(format!("{}: it holds {}; elevations must be real", path.display(), array.dtype()).into());
    }
    if !matches!(array.shape(), [(3..), (3..)]) {
        let shape = array.shape();
        return Err(format!("{}: its shape is {shape:?}; a grid is 2-D and at least 3 × 3", path.display()).into());
    }
    Ok(array.load_as(stream)?)
}

fn write_png(path: &Path, shape: &[usize], pixels: &[u8]) -> Outcome<()> {
    let file = BufWriter::new(File::create(path)?);
    let mut encoder = png::Encoder::new(file, shape[1].try_into()?, shape[0].try_into()?);
    encoder.set_color(png::ColorType::Grayscale);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels)?;
    Ok(writer.finish()?)
}

#[derive(Debug, PartialEq)]
struct Options {
    file: Option<PathBuf>,
    cell: [f32; 2],
    out: PathBuf,
}

impl Options {
    fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, String> {
        let mut options = Self { file: None, cell: [30.0; 2], out: "hillshade.png".into() };
        let mut arguments = arguments.into_iter();
        while let Some(argument) = arguments.next() {
            let text = argument.to_string_lossy();
            let mut value = || arguments.next().ok_or_else(|| format!("`{text}` needs a value"));
            match &*text {
                "--cell" => options.cell = parse_cell(&value()?.to_string_lossy())?,
                "--out" => options.out = value()?.into(),
                _ if text.starts_with('-') => return Err(format!("unknown option `{text}`")),
                _ if options.file.is_some() => return Err(format!("`{text}` is a second file; give only one")),
                _ => options.file = Some(PathBuf::from(&argument)),
            }
        }
        Ok(options)
    }
}

fn parse_cell(text: &str) -> Result<[f32; 2], String> {
    let size = |part: &str| part.trim().parse().ok().filter(|size: &f32| size.is_finite() && *size > 0.0);
    let cell = text.split_once(',').and_then(|(width, height)| Some([size(width)?, size(height)?]));
    cell.ok_or_else(|| format!("`--cell` takes two positive numbers, such as 74.5,92.5, not `{text}`"))
}

fn run(Options { file, cell, out }: Options) -> Outcome<()> {
    let device = Device::best()?;
    let stream = device.new_stream()?;
    let elevation = match file {
        Some(path) => load_terrain(&stream, &path)?,
        None => made_up_terrain(&stream)?,
    };
    stream.sync()?;

    let (before, start) = (device.stats().launches, Instant::now());
    let shade = hillshade(&elevation, cell);
    let pixels = shade.to_vec()?;
    let (time, shading) = (start.elapsed(), device.stats().launches - before);
    let (steepest, mean) = slopes(&elevation, cell)?;
    write_png(&out, shade.shape(), &pixels).map_err(|error| format!("cannot write {}: {error}", out.display()))?;

    println!("device:  {device}");
    println!("slope:   steepest {steepest:.2}°, mean {mean:.2}°");
    println!("kernels: {shading} for the shading, {} in all", device.stats().launches);
    println!("time:    {time:.2?} to build the shading's kernel, run it and read the result");
    println!("wrote:   {}, {} × {} pixels", out.display(), shade.shape()[1], shade.shape()[0]);
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    let (message, code) = match Options::parse(arguments).map(run) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (error.to_string(), 1),
        Err(mistake) => (format!("{mistake}\n\n{USAGE}"), 2),
    };
    eprintln!("error: {message}");
    ExitCode::from(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The brightness and slope of each cell, from the angle between its normal and the sun.
    fn by_plain_loop(z: &offload_array::ndarray::ArrayD<f32>, [width, height]: [f64; 2]) -> Vec<(f64, f64)> {
        let sun = [-0.5, 0.5, 0.5_f64.sqrt()];
        let mut cells = Vec::new();
        for row in 0..z.shape()[0] - 2 {
            for column in 0..z.shape()[1] - 2 {
                let at = |down: usize, right: usize| f64::from(z[[row + down, column + right]]);
                let mut normal = [0.0, 0.0, 1.0];
                for (k, weight) in [1.0, 2.0, 1.0].into_iter().enumerate() {
                    normal[0] += weight * (at(k, 0) - at(k, 2)) / (8.0 * width);
                    normal[1] += weight * (at(2, k) - at(0, k)) / (8.0 * height);
                }
                let dot = |other: [f64; 3]| normal.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
                let length = dot(normal).sqrt();
                cells.push((1.0 + 254.0 * (dot(sun) / length).max(0.0), length.recip().acos().to_degrees()));
            }
        }
        cells
    }

    // The only test here that uses a device, so the launches that it counts are its own.
    #[test]
    fn the_shading_is_one_kernel_and_matches_a_plain_loop() -> Outcome<()> {
        let devices = match std::env::var("OFFLOAD_TEST_DEVICES") {
            Ok(names) => names.split(',').map(|name| Device::open(name.trim())).collect::<Result<_, _>>()?,
            Err(_) => vec![Device::best()?],
        };
        for device in devices {
            let stream = device.new_stream()?;
            let host = made_up_terrain(&stream)?.slice(s![..;11, ..;9]).to_ndarray()?;
            let (elevation, expected) = (stream.array(&host)?, by_plain_loop(&host, [74.5, 92.5]));

            let before = device.stats().launches;
            let pixels = hillshade(&elevation, [74.5, 92.5]).to_vec()?;
            assert_eq!(device.stats().launches - before, 1, "on {device}");
            assert_eq!(pixels.len(), expected.len());
            for (&pixel, (brightness, _)) in pixels.iter().zip(&expected) {
                assert!((f64::from(pixel) - brightness).abs() < 0.51, "{pixel} is not {brightness} on {device}");
            }

            let (steepest, mean) = slopes(&elevation, [74.5, 92.5])?;
            let angles = || expected.iter().map(|&(_, slope)| slope);
            assert!((f64::from(steepest) - angles().fold(0.0, f64::max)).abs() < 1e-3, "on {device}");
            assert!((f64::from(mean) - angles().sum::<f64>() / expected.len() as f64).abs() < 1e-3, "on {device}");
        }
        Ok(())
    }

    fn parse(line: &str) -> Result<Options, String> {
        Options::parse(line.split_whitespace().map(OsString::from))
    }

    #[test]
    fn options_come_in_any_order() {
        let expected = Options { file: Some("dem.npz".into()), cell: [74.5, 92.5], out: "a.png".into() };
        assert_eq!(parse("--out a.png dem.npz --cell 74.5,92.5"), Ok(expected));
    }

    #[test]
    fn bad_arguments_are_refused() {
        for line in ["--cell", "--cell 30", "--cell 0,30", "--cell 30,inf", "--cell 1,2,3", "--sun", "a.npy b.npy"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
