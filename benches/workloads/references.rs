//! What each workload's results must be after [`STEPS`] steps, by plain loops that use nothing of the library.

use offload_array::Complex64;

use crate::inputs::Inputs;

/// More than one, so that the state that a step hands on is checked too.
pub const STEPS: usize = 3;

type Results = Vec<Vec<f64>>;

fn vectors<const K: usize>(inputs: &mut Inputs, len: usize) -> [Vec<f64>; K] {
    std::array::from_fn(|_| inputs.host(len))
}

fn tabulate(len: usize, element: impl FnMut(usize) -> f64) -> Vec<f64> {
    (0..len).map(element).collect()
}

/// The flat indices of a square's elements that are not on its rim.
fn interior(side: usize) -> impl Iterator<Item = usize> {
    (1..side - 1).flat_map(move |row| (1..side - 1).map(move |column| row * side + column))
}

/// The sum, with the rounding error of each addition carried along.
fn total(terms: impl Iterator<Item = f64>) -> f64 {
    let (mut sum, mut lost) = (0.0, 0.0);
    for term in terms {
        let (corrected, before) = (term - lost, sum);
        sum += corrected;
        lost = (sum - before) - corrected;
    }
    sum
}

pub fn triad(inputs: &mut Inputs) -> Results {
    let [b, c] = vectors(inputs, inputs.n);
    vec![tabulate(b.len(), |i| b[i] + 3.0 * c[i])]
}

pub fn mul_assign(inputs: &mut Inputs) -> Results {
    let [a, b] = vectors(inputs, inputs.n);
    vec![tabulate(a.len(), |i| a[i] * b[i].powi(STEPS as i32))]
}

pub fn pow(inputs: &mut Inputs) -> Results {
    let [a, b] = vectors(inputs, inputs.n);
    vec![tabulate(a.len(), |i| a[i].powf(b[i]))]
}

pub fn fill(inputs: &mut Inputs) -> Results {
    vec![vec![2.5; inputs.n]]
}

pub fn reverse(inputs: &mut Inputs) -> Results {
    vec![inputs.host(inputs.n).into_iter().rev().collect()]
}

pub fn broadcast(inputs: &mut Inputs) -> Results {
    let m = inputs.m;
    let (a, b) = (inputs.host::<f32>(m * m), inputs.host::<f32>(m));
    vec![tabulate(m * m, |i| f64::from(a[i] + b[i % m]))]
}

pub fn transposed(inputs: &mut Inputs) -> Results {
    let m = inputs.m;
    let (a, b) = (inputs.host::<f32>(m * m), inputs.host::<f32>(m * m));
    vec![tabulate(m * m, |i| f64::from(a[i] + b[i % m * m + i / m]))]
}

pub fn slice_assign(inputs: &mut Inputs) -> Results {
    let m = inputs.m;
    let mut a = inputs.host(m * m);
    interior(m).zip(inputs.host((m - 2) * (m - 2))).for_each(|(i, b)| a[i] = b);
    vec![a]
}

pub fn sum(inputs: &mut Inputs) -> Results {
    vec![vec![total(inputs.host(inputs.n).into_iter())]]
}

pub fn sum_axis0(inputs: &mut Inputs) -> Results {
    let m = inputs.m;
    let [a] = vectors(inputs, m * m);
    vec![tabulate(m, |column| total((0..m).map(|row| a[row * m + column])))]
}

pub fn sum_axis1(inputs: &mut Inputs) -> Results {
    let m = inputs.m;
    let [a] = vectors(inputs, m * m);
    vec![a.chunks(m).map(|row| total(row.iter().copied())).collect()]
}

pub fn tiny_op(inputs: &mut Inputs) -> Results {
    let [a, b] = vectors(inputs, 1024);
    vec![tabulate(a.len(), |i| a[i] + STEPS as f64 * b[i])]
}

pub fn options(inputs: &mut Inputs) -> Results {
    const SERIES: [f64; 5] = [0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429];
    let (rate, volatility) = (0.02, 0.3);
    let cdf = |d: f64| {
        let k = 1.0 / (1.0 + 0.2316419 * d.abs());
        let series: f64 = SERIES.iter().zip(1..).map(|(factor, power)| factor * k.powi(power)).sum();
        let tail = (-d * d / 2.0).exp() / std::f64::consts::TAU.sqrt() * series;
        if d > 0.0 { 1.0 - tail } else { tail }
    };
    let [spot, strike, years] = vectors(inputs, inputs.n / 2);
    let discounted = tabulate(spot.len(), |i| strike[i] * (-rate * years[i]).exp());
    let calls = tabulate(spot.len(), |i| {
        let spread = volatility * years[i].sqrt();
        let d = (spot[i] / discounted[i]).ln() / spread + spread / 2.0;
        spot[i] * cdf(d) - discounted[i] * cdf(d - spread)
    });
    let puts = tabulate(spot.len(), |i| calls[i] - spot[i] + discounted[i]);
    vec![calls, puts]
}

/// Sweeps from the first grid to the second and back, each step.
fn sweeps([mut a, mut b]: [Vec<f64>; 2], inside: &[usize], rule: impl Fn(&[f64], usize) -> f64) -> Results {
    for _ in 0..STEPS {
        inside.iter().for_each(|&i| b[i] = rule(&a, i));
        inside.iter().for_each(|&i| a[i] = rule(&b, i));
    }
    vec![a, b]
}

pub fn jacobi(inputs: &mut Inputs) -> Results {
    let m = inputs.m;
    let inside: Vec<usize> = interior(m).collect();
    sweeps(vectors(inputs, m * m), &inside, |a, i| (a[i] + a[i - 1] + a[i + 1] + a[i - m] + a[i + m]) / 5.0)
}

pub fn heat(inputs: &mut Inputs) -> Results {
    let m = inputs.m3;
    let inside: Vec<usize> = (1..m - 1).flat_map(|plane| interior(m).map(move |i| plane * m * m + i)).collect();
    sweeps(vectors(inputs, m * m * m), &inside, |a, i| {
        a[i] + [1, m, m * m].iter().map(|stride| a[i - stride] - 2.0 * a[i] + a[i + stride]).sum::<f64>() / 8.0
    })
}

pub fn fdtd(inputs: &mut Inputs) -> Results {
    let m = inputs.m;
    let [mut ex, mut ey, mut hz] = vectors(inputs, m * m);
    for _ in 0..STEPS {
        (m..m * m).for_each(|i| ey[i] -= 0.5 * (hz[i] - hz[i - m]));
        (0..m * m).filter(|i| i % m > 0).for_each(|i| ex[i] -= 0.5 * (hz[i] - hz[i - 1]));
        (0..m * m - m).filter(|i| i % m < m - 1).for_each(|i| hz[i] -= 0.7 * (ex[i + 1] - ex[i] + ey[i + m] - ey[i]));
    }
    vec![ex, ey, hz]
}

pub fn softmax(inputs: &mut Inputs) -> Results {
    let m = inputs.m;
    let powers: Vec<f64> = inputs.host::<f32>(m * m).into_iter().map(|x| f64::from(x).exp()).collect();
    let sums: Vec<f64> = powers.chunks(m).map(|row| row.iter().sum()).collect();
    vec![tabulate(m * m, |i| powers[i] / sums[i / m])]
}

pub fn nbody(inputs: &mut Inputs) -> Results {
    let m = inputs.m;
    let [x, y, z, mass] = vectors(inputs, m);
    let axes = [x, y, z];
    let weight =
        |i: usize, j: usize| mass[j] * (axes.iter().map(|at| (at[j] - at[i]).powi(2)).sum::<f64>() + 0.01).powf(-1.5);
    axes.iter().map(|at| tabulate(m, |i| total((0..m).map(|j| (at[j] - at[i]) * weight(i, j))))).collect()
}

pub fn cg(inputs: &mut Inputs) -> Results {
    let dot = |a: &[f64], b: &[f64]| total(a.iter().zip(b).map(|(a, b)| a * b));
    let (side, mut residual) = (inputs.grid, inputs.right_side());
    let len = side * side;
    let (mut x, mut p, mut q) = (vec![0.0; len], residual.clone(), vec![0.0; len]);
    let mut norm = dot(&residual, &residual);
    for _ in 0..STEPS {
        interior(side).for_each(|i| q[i] = 4.0 * p[i] - p[i - 1] - p[i + 1] - p[i + side] - p[i - side]);
        let alpha = norm / dot(&p, &q);
        x = tabulate(len, |i| x[i] + alpha * p[i]);
        residual = tabulate(len, |i| residual[i] - alpha * q[i]);
        let old_norm = std::mem::replace(&mut norm, dot(&residual, &residual));
        p = tabulate(len, |i| residual[i] + norm / old_norm * p[i]);
    }
    vec![x, residual, p, q, vec![norm]]
}

pub fn mandelbrot(inputs: &mut Inputs) -> Results {
    let [re, im] = vectors(inputs, (inputs.m / 4).pow(2));
    vec![tabulate(re.len(), |i| {
        let c = (re[i] * 2.0 - 2.5, im[i] * 2.0 - 2.0);
        let orbit = std::iter::successors(Some(c), |(x, y)| Some((x * x - y * y + c.0, 2.0 * x * y + c.1)));
        orbit.take(16).take_while(|(x, y)| x.hypot(*y) < 2.0).count() as f64
    })]
}

pub fn offload(inputs: &mut Inputs) -> Results {
    let (y, x) = (inputs.unit(inputs.n), inputs.unit(inputs.n));
    vec![tabulate(y.len(), |i| y[i] + 3.0 * STEPS as f64 * x[i])]
}

pub fn upload(inputs: &mut Inputs) -> Results {
    vec![inputs.unit(inputs.n)]
}

pub fn download(inputs: &mut Inputs) -> Results {
    let [a] = vectors(inputs, inputs.n);
    vec![tabulate(a.len(), |i| a[i] + 1.0)]
}

pub fn dgemm(inputs: &mut Inputs) -> Results {
    let side = inputs.m / 2;
    let [a, b] = vectors(inputs, side * side);
    vec![tabulate(a.len(), |at| (0..side).map(|k| a[at / side * side + k] * b[k * side + at % side]).sum())]
}

pub fn fft(inputs: &mut Inputs) -> Results {
    const LEN: usize = 2048;
    let [re, im] = vectors(inputs, inputs.n / 8192 * LEN);
    let roots: Vec<_> = (0..LEN).map(|k| Complex64::cis(-std::f64::consts::TAU * k as f64 / LEN as f64)).collect();
    let term =
        |at: usize, j: usize| Complex64::new(re[at / LEN * LEN + j], im[at / LEN * LEN + j]) * roots[j * at % LEN];
    let spectrum: Vec<Complex64> = (0..re.len()).map(|at| (0..LEN).map(|j| term(at, j)).sum()).collect();
    vec![spectrum.iter().flat_map(|z| [z.re, z.im]).collect()]
}

pub fn cumsum(inputs: &mut Inputs) -> Results {
    let [mut a] = vectors(inputs, inputs.n);
    (1..a.len()).for_each(|at| a[at] += a[at - 1]);
    vec![a]
}

pub fn sort(inputs: &mut Inputs) -> Results {
    let mut a = inputs.host::<f32>(inputs.n);
    a.sort_by(f32::total_cmp);
    vec![a.into_iter().map(f64::from).collect()]
}

pub fn gather(inputs: &mut Inputs) -> Results {
    let [a] = vectors(inputs, inputs.n);
    vec![inputs.indices().into_iter().map(|index| a[index as usize]).collect()]
}
