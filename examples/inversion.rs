//! Recovers a hidden map of wave speeds from the signals that a ring of sensors has recorded. The gradient of the misfit passes back
//! through the whole simulation. The picture has the truth on the left, and the result on the right.
//!
//! `cargo run --release --example inversion -- [inversion.png] [ROUNDS]`

use std::error::Error;
use std::f32::consts::TAU;
use std::fs::File;
use std::io::BufWriter;

use offload_array::prelude::*;
use offload_array::{concatenate, stack, value_and_grad};

/// The grid's side, and the steps of time. A speed counts cells in a step.
const SIDE: usize = 72;
const STEPS: usize = 200;
const BACKGROUND: f32 = 0.5;
/// Every fourth sensor also sends a pulse, each in a simulation of its own.
const SENSORS: usize = 32;
const SHOTS: usize = SENSORS / 4;
const RING: f32 = 27.0;
const ZOOM: usize = 6;

type Array = OffloadArray<f32>;

struct Survey {
    /// Each cell's place, from the centre.
    x: Array,
    y: Array,
    /// The number of each sensor's cell.
    sensors: OffloadArray<i64>,
    /// For each shot, 1 at its source.
    sources: Array,
    pulse: Array,
    /// What a wave keeps in a step. It falls towards the edge, which thus gives no echo.
    damping: Array,
}

impl Survey {
    fn new(stream: &Stream) -> offload_array::Result<Self> {
        let x = (stream.arange(0.0, SIDE as f32, 1.0)? - (SIDE / 2) as f32).broadcast([SIDE; 2])?;
        let angles = stream.arange(0.0, SENSORS as f32, 1.0)? * (TAU / SENSORS as f32);
        let [rows, columns] =
            [angles.sin(), angles.cos()].map(|own| (own * RING).round().cast::<i64>() + SIDE as i64 / 2);
        let sensors = rows * SIDE as i64 + columns;
        let sources = stream.arange(0, (SIDE * SIDE) as i64, 1)?.equal(sensors.slice(s![..;4, NewAxis]));
        let time = (stream.arange(0.0, STEPS as f32, 1.0)? - 18.0) / 6.0;
        let pulse = (1.0 - 2.0 * time.powi(2)) * (-time.powi(2)).exp();
        let damping = 1.0 - 0.004 * (x.abs().maximum(x.t().abs()) - RING - 1.0).maximum(0.0).powi(2);
        Ok(Self { y: x.t(), x, sensors, sources: sources.cast().reshape([SHOTS, SIDE, SIDE])?, pulse, damping })
    }

    /// What each sensor records in each step of each shot.
    fn simulate(&self, speeds: &Array) -> offload_array::Result<Array> {
        let (stream, squares) = (speeds.stream(), speeds * speeds);
        let calm = stream.zeros::<f32>([SHOTS, SIDE, SIDE])?;
        let first = (calm.clone(), calm, stream.zeros::<f32>([STEPS, SHOTS, SENSORS])?);
        let (.., signals) = stream.iterate(0..STEPS, first, |step, (before, u, mut signals)| {
            let around = u.roll(Axis(1), 1) + u.roll(Axis(1), -1) + u.roll(Axis(2), 1) + u.roll(Axis(2), -1);
            let push = &squares * (around - 4.0 * &u) + &self.sources * self.pulse.select(Axis(0), step);
            let next = &u + &self.damping * (&u - before + push);
            signals.put(Axis(0), step, u.reshape([SHOTS, SIDE * SIDE])?.select(Axis(1), &self.sensors));
            Ok((u, next, signals))
        })?;
        Ok(signals)
    }

    /// A fast disc, a slow one and a slanted slab.
    fn hidden_speeds(&self) -> Array {
        let within = |distance: Array, size: f32| ((size - distance) * 1.5).expit();
        let disc = |x: f32, y: f32, radius| within((&self.x - x).hypot(&self.y - y), radius);
        let slab = within((&self.y - 0.3 * &self.x - 11.0).abs(), 3.0) * within(self.x.abs(), 13.0);
        BACKGROUND + 0.04 * disc(-9.0, -8.0, 7.0) - 0.04 * disc(10.0, -5.0, 5.0) + 0.03 * slab
    }
}

/// Red for fast and blue for slow, with the sensors in black.
fn write_picture(path: &str, survey: &Survey, maps: [&Array; 2]) -> Result<(), Box<dyn Error>> {
    let mut light = survey.x.stream().ones::<f32>(SIDE * SIDE)?;
    light.put(Axis(0), &survey.sensors, 0.0);
    let share = ((concatenate(Axis(1), &maps)? - BACKGROUND) / 0.05).clamp(-1.0, 1.0);
    let colours = stack(Axis(2), &[1.0 + share.minimum(0.0), 1.0 - share.abs(), 1.0 - share.maximum(0.0)])?;
    let picture =
        (255.0 * colours * light.reshape([SIDE, SIDE, 1])?.tile([2, 1])).repeat(Axis(0), ZOOM).repeat(Axis(1), ZOOM);

    let mut encoder =
        png::Encoder::new(BufWriter::new(File::create(path)?), (2 * SIDE * ZOOM) as u32, (SIDE * ZOOM) as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&picture.cast::<u8>().to_vec()?)?;
    Ok(writer.finish()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).unwrap_or_else(|| "inversion.png".into());
    let rounds: i32 =
        std::env::args().nth(2).map_or(Ok(40), |text| text.parse()).map_err(|_| "ROUNDS must be a whole number")?;
    let stream = Device::best()?.new_stream()?;
    let survey = Survey::new(&stream)?;
    let (truth, inside) = (survey.hidden_speeds(), survey.x.hypot(&survey.y).less(RING - 3.0));
    let recorded = survey.simulate(&truth)?;

    // Gradient descent with momentum, whose first step changes no speed by more than 0.005.
    let (mut speeds, mut momentum) = (stream.full([SIDE; 2], BACKGROUND)?, stream.zeros::<f32>([SIDE; 2])?);
    let (mut rate, first_error) = (None, (&speeds - &truth).vector_norm(2.0));
    let error = |speeds: &Array| ((speeds - &truth).vector_norm(2.0) / &first_error).item();
    println!("{SHOTS} shots of {STEPS} steps on {}\nround    misfit  error of the map", stream.device());
    for round in 0..rounds {
        let (misfit, slopes) =
            value_and_grad(speeds.clone(), |own| Ok((survey.simulate(&own)? - &recorded).powi(2).sum()))?;
        if round % 4 == 0 {
            println!("{round:5}  {:.2e}  {:.0}%", misfit.item()?, 100.0 * error(&speeds)?);
        }
        momentum = 0.7 * momentum + inside.if_else(slopes, 0.0);
        speeds -= &*rate.get_or_insert_with(|| 0.005 / momentum.abs().max()) * &momentum;
    }

    write_picture(&path, &survey, [&truth, &speeds]).map_err(|error| format!("cannot write {path}: {error}"))?;
    println!("the error has fallen to {:.0}%; wrote {path}", 100.0 * error(&speeds)?);
    if rounds == 0 || error(&speeds)? < 0.95 { Ok(()) } else { Err("the map has not improved".into()) }
}
