//! Floating-point arithmetic in which each result feeds only the next operation, run as one loop that keeps those
//! results in vector registers. Every operation still rounds by itself, so a chain changes no bit.

use bytemuck::Pod;
use pulp::Simd;
use smallvec::SmallVec;

use super::loops::{GROUP, Source};
use crate::dtype::DType;
use crate::host::memory::prefetch;
use crate::ir::{Expr, Kernel, Op, Value};

/// All operands of a chain are live at once, and the hardware follows only so many streams.
const MAX_LINKS: usize = 12;
/// The vectors that go through a link together, which spreads the cost of choosing its operation.
const VECTORS: usize = 8;

/// What a link makes of the running result `r` and its operands `x` and `y`.
#[derive(Clone, Copy)]
enum Kind {
    Add,
    Sub,
    /// `x - r`
    SubFrom,
    Mul,
    Div,
    /// `x / r`
    DivInto,
    Square,
    Sqrt,
    /// `r + x * y`
    AddProduct,
    SubProduct,
}

pub(super) struct Chain {
    dtype: DType,
    first: Value,
    links: Vec<(Kind, [Option<Value>; 2])>,
    pub operands: Vec<Value>,
}

fn arithmetic(kernel: &Kernel, value: Value) -> Option<(Op, Value, Value)> {
    match kernel.insts[value].expr {
        _ if !matches!(kernel.insts[value].dtype, DType::F32 | DType::F64) => None,
        Expr::Apply(op @ (Op::Add | Op::Sub | Op::Mul | Op::Div), [a, b, _]) => Some((op, a, b)),
        Expr::Apply(Op::Sqrt, [a, ..]) => Some((Op::Sqrt, a, a)),
        _ => None,
    }
}

impl Chain {
    /// The longest chain that ends in `last`, through values that need no register of their own.
    /// One operation is no chain: its own loop has less to set up.
    pub fn ending_in(kernel: &Kernel, last: Value, is_transient: impl Fn(Value) -> bool) -> Option<Self> {
        let inner = |value: Value| arithmetic(kernel, value).filter(|_| is_transient(value));
        let factors = |value: Value| inner(value).filter(|own| own.0 == Op::Mul).map(|(_, x, y)| [Some(x), Some(y)]);
        let (mut links, mut operation) = (Vec::new(), arithmetic(kernel, last)?);
        loop {
            let (op, a, b) = operation;
            let both = a != b && inner(a).is_some() && inner(b).is_some();
            let is_swapped = inner(a).is_none() && inner(b).is_some();
            let (running, other) = if is_swapped { (b, [Some(a), None]) } else { (a, [Some(b), None]) };
            let (link, first) = match (op, factors(a).filter(|_| both), factors(b).filter(|_| both)) {
                (Op::Sqrt, ..) => ((Kind::Sqrt, [None; 2]), a),
                (Op::Mul, ..) if a == b => ((Kind::Square, [None; 2]), a),
                (Op::Add, _, Some(factors)) => ((Kind::AddProduct, factors), a),
                (Op::Add, Some(factors), _) => ((Kind::AddProduct, factors), b),
                (Op::Sub, _, Some(factors)) => ((Kind::SubProduct, factors), a),
                (Op::Add, ..) => ((Kind::Add, other), running),
                (Op::Mul, ..) => ((Kind::Mul, other), running),
                (Op::Sub, ..) => ((if is_swapped { Kind::SubFrom } else { Kind::Sub }, other), running),
                _ => ((if is_swapped { Kind::DivInto } else { Kind::Div }, other), running),
            };
            links.push(link);
            match inner(first).filter(|_| links.len() < MAX_LINKS && link.1[0] != Some(first)) {
                Some(earlier) => operation = earlier,
                None if links.len() == 1 && link.1[1].is_none() => return None,
                None => {
                    links.reverse();
                    let operands = links.iter().flat_map(|link| link.1).flatten().chain([first]).collect();
                    return Some(Self { dtype: kernel.insts[last].dtype, first, links, operands });
                }
            }
        }
    }

    /// Computes `len` results, rounded up to whole groups, and asks for as many elements from each of `ahead` on.
    ///
    /// # Safety
    /// The operands' sources and the output must be valid for so many. The output may be an operand, but not overlap
    /// one otherwise.
    pub unsafe fn run(&self, len: usize, sources: &[Source], output: *mut u8, ahead: &[*const u8]) {
        let first = sources[self.first];
        let mut links: SmallVec<[_; MAX_LINKS]> = SmallVec::new();
        for (kind, operands) in &self.links {
            links.push((*kind, operands.map(|operand| operand.map_or(first, |value| sources[value]))));
        }
        let bytes = len.next_multiple_of(GROUP) * self.dtype.size();
        let run = Run { dtype: self.dtype, first, links: &links, bytes, output, ahead };
        pulp::Arch::new().dispatch(run);
    }
}

/// It exists only inside [`Chain::run`], whose caller vouches for its pointers.
struct Run<'a> {
    dtype: DType,
    first: Source,
    links: &'a [(Kind, [Source; 2])],
    bytes: usize,
    output: *mut u8,
    ahead: &'a [*const u8],
}

/// The arithmetic of one floating-point type, on the vectors of a SIMD level.
trait Lanes<S: Simd> {
    type Vector: Pod;

    fn add(simd: S, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(simd: S, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(simd: S, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(simd: S, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sqrt(simd: S, a: Self::Vector) -> Self::Vector;
}

macro_rules! lanes {
    ($F:ty, $vector:ident, $($name:ident $method:ident($($operand:ident),*)),*) => {
        impl<S: Simd> Lanes<S> for $F {
            type Vector = S::$vector;
            $(
                #[inline(always)]
                fn $name(simd: S, $($operand: S::$vector),*) -> S::$vector {
                    simd.$method($($operand),*)
                }
            )*
        }
    };
}

lanes!(f32, f32s, add add_f32s(a, b), sub sub_f32s(a, b), mul mul_f32s(a, b), div div_f32s(a, b), sqrt sqrt_f32s(a));
lanes!(f64, f64s, add add_f64s(a, b), sub sub_f64s(a, b), mul mul_f64s(a, b), div div_f64s(a, b), sqrt sqrt_f64s(a));

impl pulp::WithSimd for Run<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        if self.dtype == DType::F32 { self.all::<S, f32>(simd) } else { self.all::<S, f64>(simd) }
    }
}

impl Run<'_> {
    #[inline(always)]
    fn all<S: Simd, F: Lanes<S>>(&self, simd: S) {
        let (size, mut at) = (size_of::<F::Vector>(), 0);
        while at + VECTORS * size <= self.bytes {
            self.vectors::<S, F, VECTORS>(simd, at);
            at += VECTORS * size;
        }
        // No vector is longer than a group.
        while at < self.bytes {
            self.vectors::<S, F, 1>(simd, at);
            at += size;
        }
    }

    /// Computes `N` vectors, from the byte `at` on.
    #[inline(always)]
    fn vectors<S: Simd, F: Lanes<S>, const N: usize>(&self, simd: S, at: usize) {
        let size = size_of::<F::Vector>();
        for stream in self.ahead {
            for line in 0..(N * size).div_ceil(64) {
                prefetch(stream.wrapping_add(at + 64 * line));
            }
        }
        let mut results = [<F::Vector as bytemuck::Zeroable>::zeroed(); N];
        let load = |source: Source, offset: usize| {
            // SAFETY: a row holds these vectors, and a single value fills one.
            unsafe { source.start.add(offset).cast::<F::Vector>().read_unaligned() }
        };
        // Each operand is tested once for all the vectors, which leaves their addresses constant offsets.
        macro_rules! each {
            ($k:ident, |$result:ident| $body:expr) => {
                for $k in 0..N {
                    let $result = results[$k];
                    results[$k] = $body;
                }
            };
            ($k:ident, |$result:ident, $operand:ident $(, $rest:ident)?| $body:expr) => {
                if $operand.mask == 0 {
                    let $operand = load($operand, 0);
                    each!($k, |$result $(, $rest)?| $body)
                } else {
                    each!($k, |$result $(, $rest)?| {
                        let $operand = load($operand, at + $k * size);
                        $body
                    })
                }
            };
        }
        let first = self.first;
        each!(k, |_unset, first| first);
        for &(kind, [x, y]) in self.links {
            match kind {
                Kind::Add => each!(k, |r, x| F::add(simd, r, x)),
                Kind::Sub => each!(k, |r, x| F::sub(simd, r, x)),
                Kind::SubFrom => each!(k, |r, x| F::sub(simd, x, r)),
                Kind::Mul => each!(k, |r, x| F::mul(simd, r, x)),
                Kind::Div => each!(k, |r, x| F::div(simd, r, x)),
                Kind::DivInto => each!(k, |r, x| F::div(simd, x, r)),
                Kind::Square => each!(k, |r| F::mul(simd, r, r)),
                Kind::Sqrt => each!(k, |r| F::sqrt(simd, r)),
                Kind::AddProduct => each!(k, |r, x, y| F::add(simd, r, F::mul(simd, x, y))),
                Kind::SubProduct => each!(k, |r, x, y| F::sub(simd, r, F::mul(simd, x, y))),
            }
        }
        for (k, result) in results.iter().enumerate() {
            // SAFETY: the output has room for them, and all operands have been read this far.
            unsafe { self.output.add(at + k * size).cast::<F::Vector>().write_unaligned(*result) };
        }
    }
}
