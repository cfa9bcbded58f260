//! Some of the workloads as a Rust user would write them with ndarray: in its operators, and as a parallel `Zip`.

use ndarray::{Array, Array1, Array2, ArrayView2, Axis, Dimension, IntoDimension, Zip, s};
use offload_array::{Float, Result};

use crate::common::Outcome;
use crate::inputs::Inputs;
use crate::program::{Program, State, carried, fresh};

type Built = Result<Box<dyn Program>>;
/// With `true` it takes the `Zip`.
pub type Alternative = fn(&mut Inputs, bool) -> Built;

pub const ALTERNATIVES: &[(&str, Alternative)] = &[
    ("triad", triad),
    ("mul_assign", mul_assign),
    ("pow", pow),
    ("transposed", transposed),
    ("sum_axis1", sum_axis1),
    ("jacobi", jacobi),
    ("softmax", softmax),
    ("nbody", nbody),
];

impl<T: Float + Into<f64>, D: Dimension> State for Array<T, D> {
    fn read(&self) -> Outcome<Vec<Vec<f64>>> {
        Ok(vec![self.iter().map(|&element| element.into()).collect()])
    }
}

fn arrays<const K: usize, T: Float, S: IntoDimension + Copy>(inputs: &mut Inputs, shape: S) -> [Array<T, S::Dim>; K] {
    let shape = || shape.into_dimension();
    std::array::from_fn(|_| Array::from_shape_vec(shape(), inputs.host(shape().size())).expect("it has that size"))
}

fn triad(inputs: &mut Inputs, is_zip: bool) -> Built {
    let [b, c]: [Array1<f64>; 2] = arrays(inputs, inputs.n);
    if !is_zip {
        return fresh(move || Ok(3.0 * &c + &b));
    }
    // A careful user keeps the output, which spares faulting it in.
    carried(Array1::zeros(b.len()), move |a| {
        Zip::from(a).and(&b).and(&c).par_for_each(|a, b, c| *a = b + 3.0 * c);
        Ok(())
    })
}

fn mul_assign(inputs: &mut Inputs, is_zip: bool) -> Built {
    let [a, b]: [Array1<f64>; 2] = arrays(inputs, inputs.n);
    carried(a, move |a| {
        if is_zip {
            Zip::from(a).and(&b).par_for_each(|a, b| *a *= b)
        } else {
            *a *= &b
        };
        Ok(())
    })
}

fn pow(inputs: &mut Inputs, is_zip: bool) -> Built {
    let [a, b]: [Array1<f64>; 2] = arrays(inputs, inputs.n);
    carried(Array1::zeros(a.len()), move |power| {
        if is_zip {
            Zip::from(power).and(&a).and(&b).par_for_each(|power, a, &b| *power = a.powf(b));
        } else {
            *power = Zip::from(&a).and(&b).map_collect(|a, &b| a.powf(b));
        }
        Ok(())
    })
}

fn transposed(inputs: &mut Inputs, is_zip: bool) -> Built {
    let [a, b]: [Array2<f32>; 2] = arrays(inputs, [inputs.m; 2]);
    carried(Array2::zeros(a.dim()), move |sum| {
        if is_zip {
            Zip::from(sum).and(&a).and(b.t()).par_for_each(|sum, a, b| *sum = a + b)
        } else {
            *sum = &a + &b.t()
        };
        Ok(())
    })
}

fn sum_axis1(inputs: &mut Inputs, is_zip: bool) -> Built {
    let [a]: [Array2<f64>; 1] = arrays(inputs, [inputs.m; 2]);
    fresh(move || Ok(if is_zip { Zip::from(a.rows()).par_map_collect(|row| row.sum()) } else { a.sum_axis(Axis(1)) }))
}

fn jacobi(inputs: &mut Inputs, is_zip: bool) -> Built {
    let sweep = move |to: &mut Array2<f64>, from: &Array2<f64>| {
        let parts = [s![1..-1, 1..-1], s![1..-1, ..-2], s![1..-1, 2..], s![2.., 1..-1], s![..-2, 1..-1]];
        let ([a, b, c, d, e], mut inside): ([ArrayView2<'_, f64>; 5], _) =
            (parts.map(|part| from.slice(part)), to.slice_mut(parts[0]));
        if is_zip {
            Zip::from(inside)
                .and(a)
                .and(b)
                .and(c)
                .and(d)
                .and(e)
                .par_for_each(|to, a, b, c, d, e| *to = 0.2 * (a + b + c + d + e));
        } else {
            inside.assign(&(0.2 * (&a + &b + c + d + e)));
        }
    };
    carried(arrays::<2, f64, _>(inputs, [inputs.m; 2]), move |[a, b]| {
        sweep(b, a);
        sweep(a, b);
        Ok(())
    })
}

fn softmax(inputs: &mut Inputs, is_zip: bool) -> Built {
    let [x]: [Array2<f32>; 1] = arrays(inputs, [inputs.m; 2]);
    carried(Array2::zeros(x.dim()), move |shares| {
        if is_zip {
            Zip::from(shares.rows_mut()).and(x.rows()).par_for_each(|mut shares, row| {
                let highest = row.fold(f32::NEG_INFINITY, |a, &b| a.max(b));
                shares.zip_mut_with(&row, |share, x| *share = (x - highest).exp());
                shares /= shares.sum();
            });
        } else {
            let e = (&x - x.fold_axis(Axis(1), f32::NEG_INFINITY, |a, &b| a.max(b)).insert_axis(Axis(1))).exp();
            *shares = &e / e.sum_axis(Axis(1)).insert_axis(Axis(1));
        }
        Ok(())
    })
}

fn nbody(inputs: &mut Inputs, is_zip: bool) -> Built {
    let [x, y, z, mass]: [Array1<f64>; 4] = arrays(inputs, inputs.m);
    fresh(move || {
        if is_zip {
            let pulls = Zip::from(&x).and(&y).and(&z).par_map_collect(|own_x, own_y, own_z| {
                Zip::from(&x).and(&y).and(&z).and(&mass).fold([0.0; 3], |pull, x, y, z, mass| {
                    let apart = [x - own_x, y - own_y, z - own_z];
                    let square = apart.iter().map(|own| own * own).sum::<f64>() + 0.01;
                    std::array::from_fn(|axis| pull[axis] + apart[axis] * (mass / (square * square.sqrt())))
                })
            });
            return Ok([0, 1, 2].map(|axis| pulls.mapv(|pull| pull[axis])));
        }
        let [dx, dy, dz] = [&x, &y, &z].map(|at| at - &at.view().insert_axis(Axis(1)));
        let square = &dx * &dx + &dy * &dy + &dz * &dz + 0.01;
        let weight = &mass / (square.sqrt() * square);
        Ok([dx, dy, dz].map(|apart| (apart * &weight).sum_axis(Axis(1))))
    })
}
