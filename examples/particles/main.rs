//! A fountain of particles, computed straight into the vertex buffers that OpenGL draws.
//!
//! `cargo run --release -p particles -- [--headless] [--frames N] [--particles N] [--out FILE.png]`

mod fountain;
mod headless;
mod scene;
mod window;

use std::error::Error;
use std::ffi::c_void;
use std::fs::File;
use std::io::BufWriter;
use std::process::ExitCode;
use std::time::Instant;

use offload_array::Stats;
use scene::{SIDE, Scene};

const USAGE: &str = "usage: particles [--headless] [--frames N] [--particles N] [--out FILE.png]";
/// The first frames compile kernels, so they are not timed.
const WARM_UP: u32 = 5;

#[derive(Clone)]
struct Options {
    is_headless: bool,
    /// A window without it runs until it is closed.
    frames: Option<u32>,
    particles: usize,
    out: Option<String>,
}

impl Options {
    fn parse(mut arguments: impl Iterator<Item = String>) -> Option<Self> {
        let mut options = Self { is_headless: false, frames: None, particles: 200_000, out: None };
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--headless" => options.is_headless = true,
                "--frames" => options.frames = Some(arguments.next()?.parse().ok()?),
                "--particles" => options.particles = arguments.next()?.parse::<u32>().ok()? as usize,
                "--out" => options.out = Some(arguments.next()?),
                _ => return None,
            }
        }
        options.frames = options.frames.or(options.is_headless.then_some(180));
        Some(options)
    }
}

/// A scene that runs for some frames.
struct Show {
    scene: Scene,
    options: Options,
    frames: u32,
    warm: Option<(Instant, Stats)>,
}

impl Show {
    /// # Safety
    /// `loader` must give the functions of a context that is current until this is dropped.
    unsafe fn new(loader: impl Fn(&str) -> *const c_void, options: &Options) -> Result<Self, Box<dyn Error>> {
        // SAFETY: the caller vouches for it.
        let scene = unsafe { Scene::new(loader, options.particles) }?;
        Ok(Self { scene, options: options.clone(), frames: 0, warm: None })
    }

    /// Whether more are to come.
    fn next_frame(&mut self) -> Result<bool, Box<dyn Error>> {
        self.scene.advance()?;
        self.scene.draw();
        self.frames += 1;
        if self.frames == WARM_UP {
            self.warm = Some(self.scene.mark()?);
        }
        Ok(self.options.frames.is_none_or(|frames| self.frames < frames))
    }

    fn end(&self) -> Result<(), Box<dyn Error>> {
        self.warm.map(|mark| self.scene.report(mark, self.frames - WARM_UP)).transpose()?;
        let Some(path) = &self.options.out else { return Ok(()) };
        let file = File::create(path).map_err(|error| format!("cannot write {path}: {error}"))?;
        let mut encoder = png::Encoder::new(BufWriter::new(file), SIDE as u32, SIDE as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.scene.pixels())?;
        Ok(writer.finish()?)
    }
}

fn run_headless(options: &Options) -> Result<(), Box<dyn Error>> {
    let context = headless::context()?;
    // SAFETY: the context is current, and is dropped last.
    let mut show = unsafe { Show::new(headless::loader(&context), options) }?;
    while show.next_frame()? {}
    show.end()
}

fn main() -> ExitCode {
    let outcome = match Options::parse(std::env::args().skip(1)) {
        None => Err(USAGE.into()),
        Some(options) if options.is_headless => run_headless(&options),
        Some(options) => window::run(options),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[test]
fn the_picture_shows_a_fountain() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("fountain.png");
    run_headless(&Options {
        is_headless: true,
        frames: Some(160),
        particles: 10_000,
        out: path.to_str().map(Into::into),
    })?;
    let (mut pixels, side) = (vec![0; 3 * (SIDE * SIDE) as usize], SIDE as usize);
    png::Decoder::new(std::io::BufReader::new(File::open(path)?)).read_info()?.next_frame(&mut pixels)?;
    // The red, green and blue of a part of the picture, given in tenths from its top left.
    let light = |rows: std::ops::Range<usize>, columns: std::ops::Range<usize>| {
        let inside = |at: &usize| rows.contains(&(at / side * 10 / side)) && columns.contains(&(at % side * 10 / side));
        [0, 1, 2]
            .map(|channel| (0..side * side).filter(inside).map(|at| f64::from(pixels[3 * at + channel])).sum::<f64>())
    };
    let ([jet_red, _, jet_blue], [rain_red, _, rain_blue]) = (light(6..8, 4..6), light(7..10, 0..3));
    assert!(jet_blue > 1.3 * jet_red && jet_blue > 1e5, "the rising jet is blue: {jet_red}, {jet_blue}");
    assert!(rain_red > 2.0 * rain_blue && rain_red > 1e4, "the falling drops are orange: {rain_red}, {rain_blue}");
    assert!((light(0..10, 0..5)[1] / light(0..10, 5..10)[1] - 1.0).abs() < 0.1, "it is symmetric");
    assert_eq!(light(0..1, 0..1), [0.0; 3], "the sky is dark");
    Ok(())
}
