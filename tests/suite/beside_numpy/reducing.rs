//! Reductions over any axes, quantiles and statistics.

use offload_array::f16;
use offload_array::prelude::*;

use super::compare;
use crate::support::cases;

#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn reductions_take_any_axes_and_may_skip_nan() {
    compare(|c| {
        let whole = c.awkward("whole", &[5, 7, 6], 30)?;
        let (plain, sparse) = (c.floats("plain", &[3, 4, 5])?, c.values(&[4, 3, 2], &[f32::NAN], 2)?);
        let (sparse, turned) = (c.input("sparse", sparse)?, c.input("turned", whole.t().slice(s![..;-2, 1.., ..]))?);
        let all = [
            ("turned", &turned, vec![0, 2]),
            ("sparse", &sparse, vec![-1]),
            ("plain", &plain, vec![2, 0, 1]),
            ("whole", &whole, vec![1]),
            ("sparse", &sparse, vec![]),
            ("plain", &plain, vec![1, 0]),
        ];
        for (name, a, axes) in &all[..cases(&c.stream, [6, 6, 2]) as usize] {
            let (over, at) = (a.over(axes), format!("{name}, tuple({axes:?})"));
            for (nan, over, keeps) in [("", over, "False"), ("nan", over.skip_nan().keepdims(), "True")] {
                let results = [
                    ("sum", over.sum()),
                    ("prod", over.product()),
                    ("mean", over.mean()),
                    ("var", over.var(0.0)),
                    ("min", over.min()),
                    ("max", over.max()),
                ];
                for (call, found) in results {
                    c.check(format!("np.{nan}{call}({at}, keepdims={keeps})"), found)?;
                }
            }
            c.check(format!("np.nanstd({at}, ddof=1)"), over.skip_nan().std(1.0))?;
            c.check(format!("np.sqrt(np.sum(np.square({name}), tuple({axes:?})))"), over.norm())?;
            c.check(format!("np.logaddexp.reduce({at})"), over.logsumexp())?;
            c.check(format!("np.count_nonzero({at})"), over.count_nonzero())?;
            c.check(format!("np.sum({name} > 0, tuple({axes:?}))"), a.greater(0.0).over(axes).sum_as::<i32>())?;
            c.check(format!("np.any({name} > 1.9, tuple({axes:?}))"), a.greater(1.9).over(axes).any())?;
        }
        c.check("np.moveaxis(turned, 1, 0).reshape(6, -1).argmax(1)", turned.over([2, 0]).argmax())?;
        c.check("np.nanargmin(whole, 1, keepdims=True)", whole.over(Axis(1)).skip_nan().keepdims().argmin())?;
        c.check("special.logsumexp(plain * 500, -1)", (&plain * 500.0).over(-1).logsumexp())?;
        let empty = c.floats("empty", &[3, 0])?;
        c.check("np.full(3, -np.inf)", empty.over(1).logsumexp())?;
        c.check("np.median(empty, 1)", empty.over(1).median())?;
        c.check("np.nanmean(empty, 1)", empty.over(1).skip_nan().mean())?;
        c.check("np.zeros((1, 0))", empty.over(0).keepdims().median())
    });
}

#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn quantiles_interpolate() {
    compare(|c| {
        let (gappy, wild) = (c.values(&[11, 6, 31], &[f32::NAN, 1.0], 40)?, c.awkward("wild", &[40, 6], 12)?);
        let gappy = c.input("gappy", gappy)?;
        let all = [
            (vec![0], 0.3),
            (vec![1, 2], 0.5),
            (vec![-1], 0.95),
            (vec![0, 1, 2], 0.123),
            (vec![1], 1.0),
            (vec![2, 0], 0.0),
        ];
        for (axes, q) in &all[..cases(&c.stream, [6, 6, 2]) as usize] {
            c.check(format!("np.quantile(gappy, {q}, {axes:?})"), gappy.over(axes).quantile(*q))?;
            c.check(
                format!("np.nanquantile(gappy, {q}, {axes:?}, keepdims=True)"),
                gappy.over(axes).skip_nan().keepdims().quantile(*q),
            )?;
        }
        c.check("np.median(wild, 1)", wild.over(1).median())?;
        c.check("np.nanmedian(wild.T[::-1], 0)", wild.t().flip(Axis(0)).over(0).skip_nan().median())?;
        let counts = c.integers("counts", &[9, 10], -100..100)?;
        c.check("np.floor(np.median(counts, 1))", counts.cast::<i8>().over(1).median())?;
        c.check("np.ceil(np.quantile(counts, 0.125, 1) - 0.5)", counts.over(1).quantile(0.125))?;
        let halves = c.input("halves", gappy.cast::<f16>())?;
        c.check("np.nanmedian(halves.astype('f4'), 1)", halves.over(1).skip_nan().median())?;
        c.check("np.nanstd(halves.astype('f4'), 0)", halves.over(0).skip_nan().std(f16::ZERO))
    });
}

#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn histograms_count_and_covariances_correlate() {
    compare(|c| {
        let wild = c.awkward("wild", &[50, 60], 20)?;
        c.check("np.histogram(wild.T, 7, (-1, 1))[0]", wild.t().histogram(7, -1.0..1.0))?;
        c.check("np.histogram(wild, 3000, (-2.5, 0))[0]", wild.histogram(3000, -2.5..0.0))?;
        // Each of these lies on an edge, or next to one.
        let tenths = c.input("tenths", c.stream.arange(0.0_f32, 101.0, 1.0)? * 0.1)?;
        c.check("np.histogram(tenths, 100, (0, 10))[0]", tenths.histogram(100, 0..10))?;
        let bytes = c.integers("bytes", &[999], 0..256)?;
        c.check("np.histogram(bytes, 10, (0, 256))[0]", bytes.cast::<u8>().histogram(10, 0..256))?;
        c.check("np.histogram(bytes, 9, (-300, 600))[0]", bytes.cast::<u8>().histogram(9, -300..600))?;
        c.check("np.histogram(bytes, 4, (10, 30))[0]", bytes.histogram(4, 10..30))?;
        c.check("np.zeros(3)", tenths.slice(s![..0]).histogram(3, 0..1))?;

        let (rows, others) = (c.floats("rows", &[4, 50])?, c.floats("others", &[4, 50])?);
        c.check("np.cov(rows + 1000)", (&rows + 1000.0).cov(1.0))?;
        c.check("np.cov(rows[0], ddof=0)", rows.row(0).cov(0.0))?;
        c.check("np.corrcoef(rows.T)", (rows.t() * 1e30).corrcoef())?;
        c.check("np.cov(rows + 1j * others)", rows.to_complex(&others).cov(1.0))?;
        c.check("np.corrcoef(rows + 1j * others)", rows.to_complex(&others).corrcoef())
    });
}
