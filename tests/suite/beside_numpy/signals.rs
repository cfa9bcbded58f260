//! Filters, sampling, transforms and functions.

use offload_array::Extent;
use offload_array::prelude::*;

use super::compare;
use crate::support::cases;

const EXTENTS: [(&str, Extent); 3] = [("same", Extent::Same), ("full", Extent::Full), ("valid", Extent::Valid)];

#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn filters_have_any_axes_and_sizes() {
    compare(|c| {
        let shapes: [[&[usize]; 2]; 11] = [
            [&[20, 17], &[3, 4]],
            [&[150, 70], &[11, 13]],
            [&[30, 31], &[7, 6]],
            [&[9000], &[130]],
            [&[5], &[12]],
            [&[70], &[300]],
            [&[6, 7, 8], &[2, 3, 2]],
            [&[3, 5000], &[1, 100]],
            [&[9, 40, 12], &[5, 6, 5]],
            [&[], &[]],
            [&[4, 300], &[4, 300]],
        ];
        for (number, [shape, taps]) in shapes.into_iter().enumerate().take(cases(&c.stream, [11, 11, 3]) as usize) {
            let (a, w) = (c.floats(&format!("a{number}"), shape)?, c.floats(&format!("w{number}"), taps)?);
            for (mode, extent) in &EXTENTS[..cases(&c.stream, [3, 3, 1]) as usize] {
                c.check(
                    format!("signal.convolve(a{number}.astype('f8'), w{number}, '{mode}', 'direct')"),
                    a.convolve(&w, *extent),
                )?;
            }
            if number < 2 {
                let (z, y) = (a.to_complex(a.reverse()), w.to_complex(1.0));
                let operands = format!("a{number} + 1j * a{number}[::-1, ::-1].astype('f8'), w{number} + 1j");
                c.check(format!("signal.correlate({operands}, 'same', 'direct')"), z.correlate(y, Extent::Same))?;
            }
        }
        let (counts, taps) = (c.integers("counts", &[400], -1000..1000)?, c.integers("taps", &[100], -1000..1000)?);
        let rows = c.input("rows", c.stream.array(&[1e9, f32::NAN, 1.0, 1.0])?.insert_axis(Axis(1)).tile([1, 200]))?;
        let found = rows.convolve(c.stream.ones([1, 65])?, Extent::Valid);
        c.check("np.full((2, 136), 65)", found.slice(s![2.., ..]))?;
        let short = c.input("short", c.stream.array(&[f32::INFINITY, 1.0, 1.0, 1.0])?)?;
        c.check("np.convolve(short, np.ones(5))", short.convolve(&[1.0; 5], Extent::Full))?;
        c.check("np.correlate(counts, taps, 'full')", counts.correlate(&taps, Extent::Full))?;

        let (image, wild) = (c.floats("image", &[33, 45])?, c.awkward("wild", &[33, 45], 200)?);
        for side in [3, 5, 13] {
            let padded = image.pad(&[(side / 2, side / 2); 2], Pad::Symmetric);
            c.check(format!("ndimage.median_filter(image, {side})"), padded.windows([side; 2]).over([2, 3]).median())?;
        }
        c.check("windows(wild.T, (2, 3)).max((2, 3))", wild.t().windows([2, 3]).over([2, 3]).max())?;
        c.check("np.nanmedian(windows(wild, (3, 3)), (2, 3))", wild.windows([3, 3]).over([2, 3]).skip_nan().median())?;
        c.check("signal.convolve2d(wild, image[:3, :2])", wild.convolve(image.slice(s![..3, ..2]), Extent::Full))
    });
}

#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn values_between_elements_are_interpolated() {
    compare(|c| {
        let (x, fp, knots) =
            (c.awkward("x", &[20, 30], 25)?, c.awkward("fp", &[40], 30)?, c.values(&[40], &[0.0, 1.0], 10)?);
        let xp = c.input("xp", (knots * 0.9).sort(Axis(0)))?;
        c.check("np.interp(x.T, xp, fp)", x.t().interp(&xp, &fp))?;
        let steep = c.input("steep", c.stream.array(&[-1e38, 5e-31, 1e38])?)?;
        c.check("np.interp(steep, [0, 1e-30], [0, 1e10])", steep.interp(&[0.0, 1e-30], &[0.0, 1e10]))?;
        c.check("np.interp(steep, [-3e38, 3e38], [0, 1])", steep.interp(&[-3e38, 3e38], &[0.0, 1.0]))?;
        c.check("np.interp(xp, xp, fp)", xp.interp(&xp, &fp))?;
        c.check("np.where(np.isnan(x), x, 7)", x.interp(&[1.0], &[7.0]))?;

        let (volume, places) =
            (c.floats("volume", &[5, 6, 3])?, c.values(&[3, 200], &[0.0, -2.0, 1.0, f32::INFINITY], 20)?);
        let places = c.input("places", places * 2.0 + 2.0)?;
        c.check("ndimage.map_coordinates(volume, places, order=1)", volume.sample(&places.unstack(Axis(0))))?;
        let turned = volume.t().slice(s![..;-1, 1.., ..;-2]);
        c.check(
            "ndimage.map_coordinates(volume.T[::-1, 1:, ::-2], places, order=1)",
            turned.sample(&places.unstack(Axis(0))),
        )?;
        let (rows, columns) = (places.row(0).insert_axis(Axis(1)), places.slice(s![1, ..7]));
        let grid = "np.broadcast_arrays(places[0, :, None], places[1, :7])";
        let planes = format!(
            "np.stack([ndimage.map_coordinates(own, {grid}, order=1) for own in np.moveaxis(volume, 2, 0)], -1)"
        );
        c.check(planes, volume.sample(&[rows, columns]))
    });
}

#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn transforms_take_chosen_axes() {
    compare(|c| {
        let a = c.floats("a", &[4, 5, 6])?;
        let z = c.input("z", a.to_complex(a.reverse()))?;
        c.check("np.fft.rfftn(a)", a.rfftn())?;
        c.check("np.fft.rfftn(a, axes=(2, 1))", a.rfftn_axes([2, 1]))?;
        c.check("np.fft.irfftn(z, (4, 5, 11), (0, 1, 2))", z.irfftn(11))?;
        c.check("np.fft.irfftn(z, (6, 6), (2, 0))", z.irfftn_axes([-1, 0], 6))?;
        c.check("np.fft.fftn(z, axes=(0, 2))", z.fftn_axes([0, 2]))?;
        c.check("np.fft.ifft2(z.T)", z.t().ifftn_axes([-2, -1]))?;
        c.check("np.fft.hfft(z, 9, 1)", z.hfft(Axis(1), 9))?;
        c.check("np.fft.ihfft(a, axis=1)", a.ihfft(Axis(1)))?;
        c.check("np.fft.fftshift(a, 1)", a.fftshift_axes(1))?;
        c.check("np.fft.ifftshift(a, (0, 1))", a.ifftshift_axes([0, 1]))
    });
}

/// `benches/accuracy.py` measures their last digits.
#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn functions_have_their_namesakes_conventions() {
    compare(|c| {
        let (x, y, p) = (c.awkward("x", &[300], 14)?, c.awkward("y", &[300], 14)?, c.floats("p", &[5])?);
        let results = [
            ("special.erfc(x)", x.erfc()),
            ("special.erfinv(x)", x.erf_inv()),
            ("special.gamma(x * 2)", (&x * 2.0).gamma()),
            ("special.gammaln(np.abs(x))", x.abs().ln_gamma()),
            ("special.expit(x * 60)", (&x * 60.0).expit()),
            ("special.xlogy(x, y)", x.xlogy(&y)),
            ("np.logaddexp(x * 90, y * 90)", (&x * 90.0).logaddexp(&y * 90.0)),
            ("np.where(np.isinf(x), 0, special.j0(x * 9))", (&x * 9.0).j0()),
            ("np.where(np.isinf(x), 0, special.j1(x * 9))", (&x * 9.0).j1()),
            ("np.where(np.isinf(x), np.inf, special.i0(x * 5))", (&x * 5.0).i0()),
            ("np.sign(x)", x.sign()),
            ("np.polyval(p, p * 2)", (&p * 2.0).polyval(&p)),
            ("np.polyval([], p)", p.polyval(p.slice(s![..0]))),
        ];
        results.into_iter().try_for_each(|(expression, found)| c.check(expression, found))?;
        c.check("np.sign((p + 2j) * (p > 0))", (p.to_complex(2.0) * p.greater(0.0).cast::<f32>()).sign())?;
        c.check("np.isclose(x, y, 0.5, 0.1)", x.is_close(&y, 0.5, 0.1))
    });
}
