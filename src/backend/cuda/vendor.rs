//! cuBLAS, cuFFT and cuSOLVER, where they are installed. `OFFLOAD_VENDOR_LIBRARIES=0` leaves them unused.

use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cudarc::cublas::sys::{self as blas, cublasOperation_t};
use cudarc::cufft::sys::{self as fft, cufftType};
use libloading::Library;
use parking_lot::Mutex;

use super::Context;
use super::library::{Component, checked_call as call};
use super::solver::DenseSolver;
use crate::backend::{Direction, Matrices, Product, Solver, Transform, Vendor, VendorPlan, rough_part};
use crate::dtype::{DType, Scalar, exact_types};
use crate::error::{Error, Result};
use crate::settings;

/// cuFFT has butterflies for the primes up to this one. For other lengths a plan holds up to so many elements a point,
/// and else next to nothing, as measured on version 12.
const LARGEST_PRIME: usize = 127;
const CONVOLVED_PLAN: usize = 8;

/// The libraries that suit one GPU. Each is loaded at its first use.
pub(super) struct Toolkit {
    /// The major versions to try.
    versions: Vec<Option<i32>>,
    blas: OnceLock<Option<&'static Library>>,
    fft: OnceLock<Option<&'static Library>>,
    solver: OnceLock<Option<&'static Library>>,
}

impl Toolkit {
    pub fn new(versions: Vec<Option<i32>>) -> Self {
        Self { versions, blas: OnceLock::new(), fft: OnceLock::new(), solver: OnceLock::new() }
    }

    fn load(&self, component: Component) -> Option<&'static Library> {
        settings::is_on("OFFLOAD_VENDOR_LIBRARIES")
            .then(|| self.versions.iter().find_map(|&own| component.load(own)))?
    }

    fn blas(&self) -> Option<&'static Library> {
        *self.blas.get_or_init(|| self.load(Component::Blas))
    }

    fn fft(&self) -> Option<&'static Library> {
        *self.fft.get_or_init(|| self.load(Component::Fft))
    }

    fn solver(&self) -> Option<&'static Library> {
        *self.solver.get_or_init(|| self.load(Component::Solver))
    }
}

/// The libraries' state for one stream.
pub(super) struct Libraries {
    context: Context,
    stream: usize,
    toolkit: Arc<Toolkit>,
    /// Like its stream, a handle is never destroyed.
    blas: Arc<Mutex<Option<usize>>>,
    solver: OnceLock<Option<DenseSolver>>,
}

struct Plan {
    library: &'static Library,
    context: Context,
    /// Locked from setting its scratch memory until its launch is queued.
    raw: Mutex<fft::cufftHandle>,
    kind: cufftType,
    scratch_bytes: usize,
}

/// A whole number as an element, in the low bytes.
pub(super) fn factor(dtype: DType, value: i128) -> u128 {
    Scalar::integer(dtype, value).words().iter().rev().fold(0, |all, &word| all << 64 | u128::from(word))
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: this value owns the plan, and the device is idle.
        self.context.release_when_idle(|| unsafe { call!(self.library, fft::cufftDestroy(*self.raw.lock())) });
    }
}

fn kind(transform: &Transform) -> cufftType {
    let [single, double] = match transform.direction {
        Direction::Forward | Direction::Inverse => [cufftType::CUFFT_C2C, cufftType::CUFFT_Z2Z],
        Direction::FromReal => [cufftType::CUFFT_R2C, cufftType::CUFFT_D2Z],
        Direction::ToReal => [cufftType::CUFFT_C2R, cufftType::CUFFT_Z2D],
    };
    if transform.dtype == DType::Complex32 { single } else { double }
}

impl Libraries {
    pub fn new(context: Context, stream: usize, toolkit: Arc<Toolkit>) -> Self {
        Self { context, stream, toolkit, blas: Arc::default(), solver: OnceLock::new() }
    }
}

impl Vendor for Libraries {
    fn has_products(&self) -> bool {
        let mut handle = self.blas.lock();
        if let (None, Some(library)) = (*handle, self.toolkit.blas()) {
            let mut raw = null_mut();
            // SAFETY: the pointer is to a live handle, and the stream is live.
            let made = self.context.bind().and_then(|()| unsafe {
                call!(library, blas::cublasCreate_v2(&mut raw))?;
                // Else it may add partial sums of half floats in their own type.
                let mode = blas::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
                call!(library, blas::cublasSetMathMode(raw, mode))?;
                call!(library, blas::cublasSetStream_v2(raw, self.stream as _))
            });
            let refused = |error: &Error| tracing::warn!(%error, "cuBLAS does not start, so our own kernel is used");
            *handle = made.inspect_err(refused).ok().map(|()| raw as usize);
        }
        handle.is_some()
    }

    /// cuBLAS counts by columns, so it is asked for the transposed product.
    unsafe fn multiply(&self, product: &Product, [c, a, b]: [usize; 3]) -> Result<()> {
        use blas::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
        use blas::cudaDataType_t::{CUDA_C_32F, CUDA_C_64F, CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F};
        let &Product { dtype, batch, rows, columns, depth, operands: [left, right], conjugates, result, subtracts } =
            product;
        // These two never round to TF32.
        let (element, computed) = match dtype {
            DType::F32 => (CUDA_R_32F, CUBLAS_COMPUTE_32F),
            DType::F64 => (CUDA_R_64F, CUBLAS_COMPUTE_64F),
            DType::Complex32 => (CUDA_C_32F, CUBLAS_COMPUTE_32F),
            DType::Complex64 => (CUDA_C_64F, CUBLAS_COMPUTE_64F),
            DType::F16 => (CUDA_R_16F, CUBLAS_COMPUTE_32F),
            DType::Bf16 => (CUDA_R_16BF, CUBLAS_COMPUTE_32F),
            exact_types!() => unreachable!("cuBLAS is given no integers"),
        };
        let describe = |buffer: usize, own: Matrices, width: usize, is_conjugated: bool| {
            let [matrix, row, column] = own.strides;
            let (order, leading) = match (is_conjugated, own.is_by_rows(width)) {
                (true, _) => (cublasOperation_t::CUBLAS_OP_C, column),
                (_, true) => (cublasOperation_t::CUBLAS_OP_N, row),
                _ => (cublasOperation_t::CUBLAS_OP_T, column),
            };
            ((buffer + own.offset * dtype.size()) as *const _, order, leading as i32, matrix as i64)
        };
        let ((a, a_order, a_leading, a_step), (b, b_order, b_leading, b_step)) =
            (describe(a, left, depth, conjugates[0]), describe(b, right, columns, conjugates[1]));
        let summed = if dtype.is_half() { DType::F32 } else { dtype };
        let [of_product, of_result] = if subtracts { [-1, 1] } else { [1, 0] }.map(|value| factor(summed, value));
        let locked = self.blas.lock();
        let (handle, library) = locked.zip(self.toolkit.blas()).expect("it has offered its products");
        self.context.bind()?;
        // SAFETY: the handle is locked, the factors are of the sums' type, and the caller vouches for the rest.
        unsafe {
            call!(
                library,
                blas::cublasGemmStridedBatchedEx(
                    handle as _,
                    b_order,
                    a_order,
                    columns as i32,
                    rows as i32,
                    depth as i32,
                    (&raw const of_product).cast(),
                    b,
                    element,
                    b_leading,
                    b_step,
                    a,
                    element,
                    a_leading,
                    a_step,
                    (&raw const of_result).cast(),
                    (c + result.offset * dtype.size()) as _,
                    element,
                    result.strides[1] as i32,
                    result.strides[0] as i64,
                    batch as i32,
                    computed,
                    blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
                )
            )
        }
    }

    fn solver(&self) -> Option<&dyn Solver> {
        let start = || {
            let library = self.toolkit.solver().filter(|_| self.has_products())?;
            let made =
                DenseSolver::new(library, (self.context, self.stream), (self.toolkit.blas()?, self.blas.clone()));
            made.inspect_err(|error| tracing::warn!(%error, "cuSOLVER does not start, so our own kernels are used"))
                .ok()
        };
        self.solver.get_or_init(start).as_ref().map(|solver| solver as _)
    }

    fn plan_bytes(&self, transform: &Transform) -> Option<usize> {
        let convolved = transform.lens.iter().filter(|&&len| rough_part(len, LARGEST_PRIME) > 1);
        let bytes = || (convolved.sum::<usize>() * transform.dtype.size()).saturating_mul(CONVOLVED_PLAN);
        (transform.lens.len() <= 3 && self.toolkit.fft().is_some()).then(bytes)
    }

    fn plan(&self, transform: &Transform) -> Result<Box<dyn VendorPlan>> {
        self.context.bind()?;
        let (library, kind) = (self.toolkit.fft().expect("it has told a plan's size"), kind(transform));
        let (mut raw, mut lens): (_, Vec<i64>) = (0, transform.lens.iter().map(|&len| len as i64).collect());
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(library, fft::cufftCreate(&mut raw)) }?;
        let mut plan = Plan { library, context: self.context, raw: Mutex::new(raw), kind, scratch_bytes: 0 };
        let (rank, lens, batch, dense) = (lens.len() as i32, lens.as_mut_ptr(), transform.batch as i64, null_mut());
        let scratch = &mut plan.scratch_bytes;
        // SAFETY: the plan and the stream are live, and there is a length for each axis.
        unsafe {
            call!(library, fft::cufftSetAutoAllocation(raw, 0))?;
            call!(library, fft::cufftMakePlanMany64(raw, rank, lens, dense, 1, 0, dense, 1, 0, kind, batch, scratch))?;
            call!(library, fft::cufftSetStream(raw, self.stream as _))?;
        }
        Ok(Box::new(plan))
    }
}

impl VendorPlan for Plan {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    unsafe fn run(&self, direction: Direction, [to, from, scratch]: [usize; 3]) -> Result<()> {
        self.context.bind()?;
        let (library, raw, sign) =
            (self.library, self.raw.lock(), if direction == Direction::Inverse { 1 } else { -1 });
        // SAFETY: the plan is locked, and the caller vouches for the buffers.
        unsafe {
            call!(library, fft::cufftSetWorkArea(*raw, scratch as _))?;
            match self.kind {
                cufftType::CUFFT_C2C => call!(library, fft::cufftExecC2C(*raw, from as _, to as _, sign)),
                cufftType::CUFFT_Z2Z => call!(library, fft::cufftExecZ2Z(*raw, from as _, to as _, sign)),
                cufftType::CUFFT_R2C => call!(library, fft::cufftExecR2C(*raw, from as _, to as _)),
                cufftType::CUFFT_D2Z => call!(library, fft::cufftExecD2Z(*raw, from as _, to as _)),
                cufftType::CUFFT_C2R => call!(library, fft::cufftExecC2R(*raw, from as _, to as _)),
                cufftType::CUFFT_Z2D => call!(library, fft::cufftExecZ2D(*raw, from as _, to as _)),
            }
        }
    }
}
