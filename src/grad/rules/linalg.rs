//! The rules of products, solvers and factorings. Each works on the last two axes of a stack.

use ndarray::Axis;

use super::Call;
use crate::dtype::DType;
use crate::error::Result;
use crate::grad::value::{Value, typed};
use crate::handle::{Function, Kept};
use crate::ir::Op;
use crate::layout::broadcast_shapes;
use crate::ops::{Lu, Triangle};

/// Up to this side a GPU waits at each step of a substitution, and is faster with an inverse and products.
const MAX_INVERTED: usize = 4096;
const LEAF: usize = 32;

impl Value {
    fn sides(&self) -> [usize; 2] {
        *self.shape().last_chunk().expect("it is a stack of matrices")
    }

    fn outer(&self) -> &[usize] {
        &self.shape()[..self.ndim() - 2]
    }

    /// Each element's column less its row.
    fn distances(&self) -> Self {
        self.counting(self.sides()[1]) - self.counting(self.sides()[0]).insert_axis(1)
    }

    /// The elements on and below the diagonal, or else on and above it.
    fn triangle(&self, is_lower: bool) -> Self {
        if is_lower {
            self.distances().less(1.0).if_else(self, 0.0)
        } else {
            self.distances().less(0.0).if_else(0.0, self)
        }
    }

    /// A square matrix with its diagonal replaced. The new one is a row, a column or a matrix.
    fn with_diagonal(&self, diagonal: &Self) -> Self {
        self.distances().equal(0.0).if_else(diagonal.cast(self.dtype()), self)
    }

    /// The cotangent of a Hermitian matrix that is given by its lower triangle.
    fn folded_down(&self) -> Self {
        (self + self.adjoint()).with_diagonal(&self.re()).triangle(true)
    }

    /// For each column, the sum of its magnitudes.
    fn column_sizes(&self) -> Self {
        Self(self.0.detach()).unary(Op::Abs).sum(1 << 1)
    }

    fn substitute(&self, right: &Self, is_lower: bool) -> Result<Self> {
        let triangle = if is_lower { Triangle::Lower } else { Triangle::Upper };
        typed!(self.dtype(), T => self.of::<T>().substitute(right.of::<T>(), triangle).map(Self::from))
    }

    /// `self · right`, summed to a stack of `shape`. A whole batch is summed by one deep product.
    fn product_summed_to(&self, right: &Self, shape: &[usize]) -> Self {
        if self.ndim().max(right.ndim()) == 2 || shape[..shape.len() - 2].iter().any(|&len| len != 1) {
            return self.matmul(right);
        }
        let outer = broadcast_shapes("differentiate", self.outer(), right.outer()).expect("they have been multiplied");
        let tall = |own: &Self| {
            own.broadcast(&[&outer[..], &own.sides()].concat())
                .reshape(&[outer.product() * own.sides()[0], own.sides()[1]])
        };
        tall(&self.adjoint()).adjoint().matmul(&tall(right))
    }
}

/// The eigenvalues or singular values of each matrix as a row, and how a result depends on them and on their vectors.
struct Spectrum {
    values: Value,
    /// The values' cotangent, as a column. `None` if they are not used at all.
    slopes: Option<Value>,
    /// The size of each vector's cotangent, as a row.
    pulls: Value,
}

impl Spectrum {
    /// A square matrix divided by the gaps `v[j] − v[i]`. Its diagonal is not meaningful.
    ///
    /// Where rounding hides a gap, the quotient is 0 if the result ignores the two vectors, or sees only the space that they span.
    /// Else nothing here tells it, and it is NaN.
    fn over_gaps(&self, terms: &Value) -> Value {
        let epsilon = if terms.dtype().real() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let both = |row: &Value| row + row.adjoint();
        let gaps = &self.values - self.values.adjoint().conj();
        let is_hidden = gaps.unary(Op::Abs).binary(Op::LessEqual, both(&self.values.unary(Op::Abs)) * (16.0 * epsilon));
        let matters = match &self.slopes {
            None => (both(&self.pulls) * epsilon.sqrt()).less(terms.unary(Op::Abs)),
            Some(slopes) => {
                let sizes = both(&self.pulls) + gaps.equal(0.0).if_else(both(&slopes.unary(Op::Abs)), 0.0);
                sizes.binary(Op::NotEqual, 0.0)
            }
        };
        let hidden = matters.if_else(f64::NAN, terms.filled(&[], 0.0));
        is_hidden.if_else(hidden, terms / is_hidden.if_else(1.0, gaps))
    }
}

/// A result in the shape that it has with matrices for operands.
fn as_matrices(result: &Value, [rows, columns]: [usize; 2], outers: [&[usize]; 2]) -> Value {
    let outer = broadcast_shapes("differentiate", outers[0], outers[1]).expect("they have been broadcast");
    result.reshape(&[&outer[..], &[rows, columns]].concat())
}

pub(super) fn product(mut call: Call<'_>) {
    let shape = |input: usize| {
        if call.parents[input].is_some() { call.shape(input).to_vec() } else { call.kept(input).shape().to_vec() }
    };
    let (left, right): (Vec<usize>, Vec<usize>) = (shape(0), shape(1));
    let ((outer, sides), (other_outer, other_sides)) = (left.split_at(left.len() - 2), right.split_at(right.len() - 2));
    let g = as_matrices(&call.take(), [sides[0], other_sides[1]], [outer, other_outer]);
    call.give(0, |call| g.product_summed_to(&call.kept(1).adjoint(), &left));
    call.give(1, |call| call.kept(0).adjoint().product_summed_to(&g, &right));
}

/// A solver's result, or its cotangent, with an axis for the right sides even if they were a vector.
fn as_columns(x: &Value, matrices: &Value) -> Value {
    if x.ndim() < matrices.ndim() { x.insert_axis(x.ndim()) } else { x.clone() }
}

pub(super) fn solve(is_adjoint: bool, mut call: Call<'_>) -> Result<()> {
    let (factors, order) = (call.kept(1), call.kept(2));
    let g = as_columns(&call.take(), &factors);
    let source = if let Kept::Array(source) = &call.kept[0] { Some(source.clone()) } else { None };
    let adjoint: Value = typed!(g.dtype(), T => {
        let lu = Lu::<T>::of_kept(source, factors.0.clone(), order.0)?;
        if is_adjoint { lu.solve(g.of::<T>())? } else { lu.solve_adjoint(&g.of())? }.into()
    });
    call.give(0, |call| {
        let x = as_columns(&call.kept(3), &factors);
        let (left, right) = if is_adjoint { (&x, &adjoint) } else { (&adjoint, &x) };
        (-left).product_summed_to(&right.adjoint(), factors.shape())
    });
    call.give(1, |_| adjoint);
    Ok(())
}

pub(super) fn substitute(is_lower: bool, mut call: Call<'_>) -> Result<()> {
    let a = call.kept(0);
    let (adjoint, x) =
        (a.adjoint().substitute(&as_columns(&call.take(), &a), !is_lower)?, as_columns(&call.kept(1), &a));
    call.give(0, |_| (-&adjoint).product_summed_to(&x.adjoint(), a.shape()).triangle(is_lower));
    call.give(1, |_| adjoint);
    Ok(())
}

pub(super) fn tridiagonal(axis: usize, mut call: Call<'_>) -> Result<()> {
    let (g, x) = (call.take(), call.kept(3).conj());
    let band = |number: usize, by: isize| call.kept(number).conj().broadcast(g.shape()).shifted(axis, by, 0.0);
    let (below, diagonal, above) = (band(2, 1), band(1, 0), band(0, -1));
    let adjoint: Value = typed!(g.dtype(), T => {
        g.of::<T>().solve_tridiagonal(Axis(axis), below.of::<T>(), diagonal.of::<T>(), above.of::<T>())?.into()
    });
    (0..3).for_each(|input| call.give(input, |_| -&adjoint * x.shifted(axis, 1 - input as isize, 0.0)));
    call.give(3, |_| adjoint);
    Ok(())
}

pub(super) fn function(function: Function, mut call: Call<'_>) -> Result<()> {
    let (a, results) = (call.kept(0), Vec::from_iter((1..call.kept.len()).map(|own| call.kept(own))));
    let given = std::mem::take(&mut call.cotangents);
    let g =
        |output: usize| given[output].clone().unwrap_or_else(|| results[output].filled(results[output].shape(), 0.0));
    let spectrum =
        |output: usize, pulls| Spectrum { values: results[output].adjoint(), slopes: given[output].clone(), pulls };
    let as_factor = |own: Value| own.reshape(&[own.shape(), &[1, 1]].concat());
    let cotangent = match function {
        Function::Det => as_factor(g(0)) * cofactors(&a, &as_factor(results[0].clone()))?.conj(),
        Function::SignAndLog if a.is_complex() => {
            as_factor((g(0) * results[0].conj()).unary(Op::Im).times_i() + g(1)) * inverse(&a)?.adjoint()
        }
        Function::SignAndLog => as_factor(g(1)) * inverse(&a)?.adjoint(),
        Function::Cholesky => {
            let (upper, inner) = (results[0].adjoint(), results[0].adjoint().matmul(&g(0).triangle(true)));
            let middle = inner.triangle(true).with_diagonal(&(inner.re() * 0.5));
            if a.0.stream().runtime().specs.is_gpu && (LEAF + 1..=MAX_INVERTED).contains(&a.sides()[0]) {
                // The device has been idle since the factoring's check, and now works while the inverse is recorded.
                middle.0.eval()?;
                let inverse = lower_inverse(&results[0])?;
                inverse.adjoint().matmul(&middle.matmul(&inverse)).folded_down()
            } else {
                upper.substitute(&upper.substitute(&middle, false)?.adjoint(), false)?.folded_down()
            }
        }
        Function::Qr => qr(&a, [&results[0], &results[1]], [g(0), g(1)])?,
        Function::Eigh => {
            let v = &results[1];
            let mixed = |gv: &Value| {
                spectrum(0, gv.column_sizes()).over_gaps(&(skew(&v.adjoint().matmul(gv)) * 0.5)).with_diagonal(&g(0))
            };
            let left = given[1].as_ref().map_or_else(|| v * g(0).adjoint(), |gv| v.matmul(&mixed(gv)));
            left.matmul(&v.adjoint()).folded_down()
        }
        Function::Eig => {
            let v = &results[1];
            let mixed = |gv: &Value| {
                let across = gv - v * (v.conj() * gv).re().sum(1 << 1);
                spectrum(0, gv.column_sizes()).over_gaps(&v.adjoint().matmul(&across)).with_diagonal(&g(0))
            };
            let right = given[1].as_ref().map_or_else(|| g(0) * v.adjoint(), |gv| mixed(gv).matmul(&v.adjoint()));
            v.adjoint().solve(&right)?
        }
        Function::Svd if given[0].is_none() && given[2].is_none() => {
            (&results[0] * g(1).adjoint()).matmul(&results[2].adjoint())
        }
        Function::Svd => {
            svd([&results[0], &results[2]], &spectrum(1, g(0).column_sizes() + g(2).column_sizes()), [g(0), g(1), g(2)])
        }
        Function::Pinv => {
            let (p, adjoint, g) = (&results[0], results[0].adjoint(), g(0));
            let (left, right) = (chain(&g.adjoint(), p, &adjoint), chain(&adjoint, p, &g.adjoint()));
            &left - chain(&a, p, &left) + &right - chain(&right, p, &a) - chain(&adjoint, &g, &adjoint)
        }
    };
    call.give(0, |_| cotangent);
    Ok(())
}

fn skew(a: &Value) -> Value {
    a - a.adjoint()
}

/// The product of three, in the cheaper order for sides of `[m, n]`, `[n, m]` and `[m, n]`.
fn chain(a: &Value, b: &Value, c: &Value) -> Value {
    if a.sides()[0] <= a.sides()[1] { a.matmul(b).matmul(c) } else { a.matmul(&b.matmul(c)) }
}

fn inverse(a: &Value) -> Result<Value> {
    a.solve(&a.distances().equal(0.0).cast(a.dtype()))
}

/// Of lower triangles. The two blocks on the diagonal are inverted as one stack.
fn lower_inverse(a: &Value) -> Result<Value> {
    let (len, [rows, columns]) = (a.sides()[0], [a.ndim() - 2, a.ndim() - 1]);
    let block = |own: &Value, [top, left]: [usize; 2], len: usize| {
        own.span(rows, top, top + len).span(columns, left, left + len)
    };
    if len <= LEAF {
        return a.substitute(&a.distances().equal(0.0).cast(a.dtype()), true);
    } else if len % 2 == 1 {
        let padded = a.padded(rows, [0, 1], 0.0).padded(columns, [0, 1], 0.0);
        let even = padded.with_diagonal(&a.counting(len + 1).equal(len as f64).if_else(1.0, &padded));
        return Ok(block(&lower_inverse(&even)?, [0, 0], len));
    }
    let half = len / 2;
    let [first, second] = [0, half].map(|start| block(a, [start; 2], half).insert_axis(0));
    let both =
        lower_inverse(&Value::join(0, &[&first, &second]).reshape(&[2 * first.len() / (half * half), half, half]))?;
    let [first, second] = [0, 1].map(|own| both.span(0, own * both.shape()[0] / 2, (own + 1) * both.shape()[0] / 2));
    let [first, second] = [first, second].map(|own| own.reshape(&[a.outer(), &[half; 2]].concat()));
    let corner = -second.matmul(&block(a, [half, 0], half).matmul(&first));
    Ok(Value::join(rows, &[&first.padded(columns, [0, half], 0.0), &Value::join(columns, &[&corner, &second])]))
}

/// The derivative of each determinant. That of a singular matrix comes from its singular values, of which each is left out in turn.
fn cofactors(a: &Value, det: &Value) -> Result<Value> {
    match inverse(a) {
        #[cfg(feature = "linalg")]
        Err(crate::Error::Singular { .. }) => {
            let (u, s, vh, sign): (Value, Value, Value, Value) = typed!(a.dtype(), T => {
                let (u, s, vh) = a.of::<T>().svd()?;
                let sign = u.matmul(&vh).det()?;
                (u.into(), s.into(), vh.into(), sign.into())
            });
            let others = super::folds::others_product(&s, 1 << (s.ndim() - 1)).insert_axis(s.ndim() - 1);
            Ok((u * others).matmul(&vh).conj() * sign.reshape(det.shape()))
        }
        inverse => Ok(inverse?.adjoint().conj() * det),
    }
}

fn qr(a: &Value, [q, r]: [&Value; 2], [gq, gr]: [Value; 2]) -> Result<Value> {
    let [rows, columns] = a.sides();
    if rows < columns {
        // The first columns alone decide Q, and the others of R are Qᴴ times those of A.
        let (first, rest) = (|own: &Value| own.span(2, 0, rows), |own: &Value| own.span(2, rows, columns));
        let square = qr(&first(a), [q, &first(r)], [gq + rest(a).matmul(&rest(&gr).adjoint()), first(&gr)])?;
        return Ok(Value::join(2, &[&square, &q.matmul(&rest(&gr))]));
    }
    let upper = (gr.triangle(false).matmul(&r.adjoint()) - q.adjoint().matmul(&gq)).triangle(false);
    let mirrored = (&upper + upper.adjoint()).with_diagonal(&upper.re());
    Ok(r.substitute(&(q.matmul(&mirrored) + gq).adjoint(), false)?.adjoint())
}

/// For `A = U diag(s) Vᴴ`.
fn svd([u, v]: [&Value; 2], spectrum: &Spectrum, [gu, gs, gv]: [Value; 3]) -> Value {
    let (row, [left, right]) = (&spectrum.values, [(u, &gu), (v, &gv)].map(|(own, g)| own.adjoint().matmul(g)));
    // The two sets of vectors may turn together, or against each other.
    let (together, against, per_value) = (skew(&(&left + &right)) * 0.5, skew(&(&left - &right)) * 0.5, 1.0 / row);
    let against = against.scaled(1.0 / (row + row.adjoint()));
    let mut diagonal = if u.is_complex() { &against + &gs } else { gs.clone() };
    if u.is_complex() || u.sides()[0] != v.sides()[0] {
        // A value of 0 then has many vectors to choose from.
        diagonal = row.adjoint().equal(0.0).binary(Op::And, gs.binary(Op::NotEqual, 0.0)).if_else(f64::NAN, diagonal);
    }
    let inner = (spectrum.over_gaps(&together) + against).with_diagonal(&diagonal);
    let mut cotangent = u.matmul(&inner).matmul(&v.adjoint());
    // The vectors of the longer side may also leave the space that they span.
    if u.sides()[0] > v.sides()[0] {
        cotangent = cotangent + (gu - u.matmul(&left)).scaled(per_value).matmul(&v.adjoint());
    } else if u.sides()[0] < v.sides()[0] {
        cotangent = cotangent + u.matmul(&(gv - v.matmul(&right)).scaled(per_value).adjoint());
    }
    cotangent
}
