//! Two shear layers roll up into vortices: the 2-D Navier–Stokes equations on a periodic square, by a pseudo-spectral
//! method. Writes a picture of the vorticity.
//!
//! `cargo run --release --example flow -- [flow.png]`

use std::error::Error;
use std::f64::consts::{PI, TAU};
use std::fs::File;
use std::io::BufWriter;

use offload_array::prelude::*;
use offload_array::stack;

const SIDE: usize = 256;
const VISCOSITY: f64 = 5e-4;
const TIME_STEP: f64 = 0.01;
const STEPS: usize = 800;
/// What `references.py` prints: the energy and the enstrophy at the end.
const NUMPY: (f64, f64) = (0.4264746206670057, 0.8198601656670246);

type Field = OffloadArray<f64>;
type Spectrum = OffloadArray<Complex64>;

fn spectrum(field: &Field) -> Spectrum {
    field.rfft(Axis(1)).fft(Axis(0))
}

fn field(spectrum: &Spectrum) -> Field {
    spectrum.ifft(Axis(0)).irfft(Axis(1), SIDE)
}

struct Fluid {
    /// The derivatives along x and y, as factors.
    dx: Spectrum,
    dy: Spectrum,
    /// The squared wave number, its inverse (0 for the mean), and 1 for the waves that no product aliases.
    squared: Field,
    inverse: Field,
    kept: Field,
}

impl Fluid {
    fn new(stream: &Stream) -> offload_array::Result<Self> {
        let kx = stream.rfftfreq(SIDE, 1.0 / SIDE as f64)?;
        let ky = stream.fftfreq(SIDE, 1.0 / SIDE as f64)?.insert_axis(Axis(1));
        let squared = &kx * &kx + &ky * &ky;
        Ok(Self {
            dx: kx.cast::<Complex64>() * Complex64::I,
            dy: ky.cast::<Complex64>() * Complex64::I,
            inverse: squared.greater(0.0).if_else(squared.recip(), 0.0),
            kept: kx.maximum(ky.abs()).less(SIDE as f64 / 3.0).cast(),
            squared,
        })
    }

    fn velocity(&self, vorticity: &Spectrum) -> [Field; 2] {
        let stream_function = vorticity * &self.inverse;
        [field(&(&self.dy * &stream_function)), -field(&(&self.dx * stream_function))]
    }

    fn rate(&self, vorticity: &Spectrum) -> Spectrum {
        let [u, v] = self.velocity(vorticity);
        let carried = u * field(&(&self.dx * vorticity)) + v * field(&(&self.dy * vorticity));
        -spectrum(&carried) * &self.kept - vorticity * (VISCOSITY * &self.squared)
    }

    /// The Runge–Kutta method of Shu and Osher.
    fn step(&self, start: &Spectrum) -> Spectrum {
        let euler = |state: &Spectrum| state + TIME_STEP * self.rate(state);
        let middle = 0.75 * start + 0.25 * euler(&euler(start));
        (start + 2.0 * euler(&middle)) / 3.0
    }
}

/// Red and blue for the two senses of turning.
fn write_picture(path: &str, vorticity: &Field) -> Result<(), Box<dyn Error>> {
    let share = vorticity.flip(Axis(0)) / vorticity.abs().max();
    let channels = [1.0 + share.minimum(0.0), 1.0 - share.abs(), 1.0 - share.maximum(0.0)];
    let pixels = (255.0 * stack(Axis(2), &channels)?).cast::<u8>().to_vec()?;
    let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), SIDE as u32, SIDE as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    Ok(writer.finish()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (path, stream) =
        (std::env::args().nth(1).unwrap_or_else(|| "flow.png".into()), Device::best_for::<f64>()?.new_stream()?);
    let (fluid, x) = (Fluid::new(&stream)?, stream.arange(0.0, SIDE as f64, 1.0)? * (TAU / SIDE as f64));
    let layer = |height: f64| ((x.insert_axis(Axis(1)) - height) * (15.0 / PI)).cosh().pow(-2.0) * (15.0 / PI);
    let start = spectrum(&(layer(1.5 * PI) - layer(0.5 * PI) + 0.05 * x.cos()));
    let vorticity = stream.iterate(0..STEPS, start, |_, vorticity| Ok(fluid.step(&vorticity)))?;

    let ([u, v], vorticity) = (fluid.velocity(&vorticity), field(&vorticity));
    let (energy, enstrophy) = ((&u * &u + &v * &v).mean().item()? / 2.0, vorticity.pow(2.0).mean().item()? / 2.0);
    write_picture(&path, &vorticity).map_err(|error| format!("cannot write {path}: {error}"))?;
    println!("{STEPS} steps on {}: energy {energy:.10}, enstrophy {enstrophy:.10}; wrote {path}", stream.device());
    if (energy / NUMPY.0 - 1.0).abs().max((enstrophy / NUMPY.1 - 1.0).abs()) > 1e-9 {
        return Err(format!("NumPy has {NUMPY:?}").into());
    }
    Ok(())
}
