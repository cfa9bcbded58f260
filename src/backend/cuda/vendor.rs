//! cuBLAS and cuFFT, where they are installed. `OFFLOAD_VENDOR_LIBRARIES=0` leaves them unused.

use std::ptr::null_mut;
use std::sync::LazyLock;

use cudarc::cublas::sys::{self as blas, cublasOperation_t, cublasStatus_t};
use cudarc::cufft::sys::{self as fft, cufftResult, cufftType};
use parking_lot::Mutex;

use super::Context;
use crate::backend::{Direction, Matrices, Product, Recent, Transform, Vendor};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};

fn is_wanted() -> bool {
    std::env::var_os("OFFLOAD_VENDOR_LIBRARIES").is_none_or(|value| value != "0")
}

// SAFETY: this loads NVIDIA's libraries, as the user's choice of device asks.
static HAS_BLAS: LazyLock<bool> = LazyLock::new(|| is_wanted() && unsafe { blas::is_culib_present() });
// SAFETY: as above.
static HAS_FFT: LazyLock<bool> = LazyLock::new(|| is_wanted() && unsafe { fft::is_culib_present() });

/// The libraries' state for one stream.
pub(super) struct Libraries {
    context: Context,
    stream: usize,
    /// Like its stream, a handle is never destroyed.
    blas: Mutex<Option<usize>>,
    plans: Mutex<Recent<Transform, Plan>>,
}

struct Plan {
    context: Context,
    raw: fft::cufftHandle,
    scratch_bytes: usize,
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: this value owns the plan, and the device is idle.
        self.context.release_when_idle(|| check_fft("cufftDestroy", unsafe { fft::cufftDestroy(self.raw) }));
    }
}

fn check_blas(call: &'static str, status: cublasStatus_t) -> Result<()> {
    let failure = || Error::Driver { call, message: format!("status {}", status as u32) };
    (status == cublasStatus_t::CUBLAS_STATUS_SUCCESS).then_some(()).ok_or_else(failure)
}

fn check_fft(call: &'static str, status: cufftResult) -> Result<()> {
    let failure = || Error::Driver { call, message: format!("status {}", status as u32) };
    (status == cufftResult::CUFFT_SUCCESS).then_some(()).ok_or_else(failure)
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
    pub fn new(context: Context, stream: usize) -> Self {
        Self { context, stream, blas: Mutex::new(None), plans: Mutex::new(Recent::new()) }
    }

    fn new_plan(&self, transform: &Transform) -> Result<Plan> {
        self.context.bind()?;
        let (mut raw, mut lens): (_, Vec<i64>) = (0, transform.lens.iter().map(|&len| len as i64).collect());
        // SAFETY: the pointer is to a live handle.
        check_fft("cufftCreate", unsafe { fft::cufftCreate(&mut raw) })?;
        let mut plan = Plan { context: self.context, raw, scratch_bytes: 0 };
        let (rank, lens, batch, dense) = (lens.len() as i32, lens.as_mut_ptr(), transform.batch as i64, null_mut());
        // SAFETY: the plan and the stream are live, and there is a length for each axis.
        unsafe {
            check_fft("cufftSetAutoAllocation", fft::cufftSetAutoAllocation(raw, 0))?;
            let made = fft::cufftMakePlanMany64(
                raw,
                rank,
                lens,
                dense,
                1,
                0,
                dense,
                1,
                0,
                kind(transform),
                batch,
                &mut plan.scratch_bytes,
            );
            check_fft("cufftMakePlanMany64", made)?;
            check_fft("cufftSetStream", fft::cufftSetStream(raw, self.stream as _))?;
        }
        Ok(plan)
    }

    /// Both complex directions share a plan.
    fn with_plan<R>(&self, transform: &Transform, work: impl FnOnce(&Plan) -> R) -> Option<R> {
        let direction =
            if transform.direction == Direction::Inverse { Direction::Forward } else { transform.direction };
        let refused = |error: &Error| tracing::warn!(%error, "cuFFT has no plan, so our own kernels are used");
        let make = || self.new_plan(transform).inspect_err(refused).ok();
        self.plans.lock().get(&Transform { direction, ..transform.clone() }, make).map(work)
    }
}

impl Vendor for Libraries {
    fn has_products(&self) -> bool {
        let mut handle = self.blas.lock();
        if handle.is_none() && *HAS_BLAS {
            let mut raw = null_mut();
            // SAFETY: the pointer is to a live handle, and the stream is live.
            let made = self.context.bind().and_then(|()| unsafe {
                check_blas("cublasCreate", blas::cublasCreate_v2(&mut raw))?;
                check_blas("cublasSetStream", blas::cublasSetStream_v2(raw, self.stream as _))
            });
            let refused = |error: &Error| tracing::warn!(%error, "cuBLAS does not start, so our own kernel is used");
            *handle = made.inspect_err(refused).ok().map(|()| raw as usize);
        }
        handle.is_some()
    }

    /// cuBLAS counts by columns, so it is asked for the transposed product.
    unsafe fn multiply(&self, product: &Product, [c, a, b]: [usize; 3]) -> Result<()> {
        use blas::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
        use blas::cudaDataType_t::{CUDA_C_32F, CUDA_C_64F, CUDA_R_32F, CUDA_R_64F};
        let &Product { dtype, batch, rows, columns, depth, operands: [left, right] } = product;
        // These two never round to TF32.
        let (element, computed) = match dtype {
            DType::F32 => (CUDA_R_32F, CUBLAS_COMPUTE_32F),
            DType::F64 => (CUDA_R_64F, CUBLAS_COMPUTE_64F),
            DType::Complex32 => (CUDA_C_32F, CUBLAS_COMPUTE_32F),
            _ => (CUDA_C_64F, CUBLAS_COMPUTE_64F),
        };
        let describe = |buffer: usize, Matrices { offset, strides: [matrix, row, column] }, width: usize| {
            let is_by_rows = column == 1 && row >= width;
            let (order, leading) = if is_by_rows {
                (cublasOperation_t::CUBLAS_OP_N, row)
            } else {
                (cublasOperation_t::CUBLAS_OP_T, column)
            };
            ((buffer + offset * dtype.size()) as *const _, order, leading as i32, matrix as i64)
        };
        let ((a, a_order, a_leading, a_step), (b, b_order, b_leading, b_step)) =
            (describe(a, left, depth), describe(b, right, columns));
        let [one, zero] = [1, 0].map(|factor| {
            Scalar::integer(dtype, factor).words().iter().rev().fold(0_u128, |all, &word| all << 64 | u128::from(word))
        });
        let handle = self.blas.lock();
        self.context.bind()?;
        // SAFETY: the handle is locked, the factors are of the element's type, and the caller vouches for the rest.
        #[rustfmt::skip]
        let status = unsafe {
            blas::cublasGemmStridedBatchedEx(
                handle.expect("it has offered its products") as _, b_order, a_order, columns as i32, rows as i32, depth as i32,
                (&raw const one).cast(), b, element, b_leading, b_step, a, element, a_leading, a_step,
                (&raw const zero).cast(), c as _, element, columns as i32, (rows * columns) as i64,
                batch as i32, computed, blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        check_blas("cublasGemmStridedBatchedEx", status)
    }

    fn plan(&self, transform: &Transform) -> Option<usize> {
        (*HAS_FFT && transform.lens.len() <= 3).then(|| self.with_plan(transform, |plan| plan.scratch_bytes))?
    }

    unsafe fn transform(&self, transform: &Transform, [to, from, scratch]: [usize; 3]) -> Result<()> {
        self.context.bind()?;
        let sign = if transform.direction == Direction::Inverse { 1 } else { -1 };
        // SAFETY: the plan is locked, and the caller vouches for the buffers.
        let run = |&Plan { raw, .. }: &Plan| unsafe {
            check_fft("cufftSetWorkArea", fft::cufftSetWorkArea(raw, scratch as _))?;
            let status = match kind(transform) {
                cufftType::CUFFT_C2C => fft::cufftExecC2C(raw, from as _, to as _, sign),
                cufftType::CUFFT_Z2Z => fft::cufftExecZ2Z(raw, from as _, to as _, sign),
                cufftType::CUFFT_R2C => fft::cufftExecR2C(raw, from as _, to as _),
                cufftType::CUFFT_D2Z => fft::cufftExecD2Z(raw, from as _, to as _),
                cufftType::CUFFT_C2R => fft::cufftExecC2R(raw, from as _, to as _),
                cufftType::CUFFT_Z2D => fft::cufftExecZ2D(raw, from as _, to as _),
            };
            check_fft("cufftExec", status)
        };
        self.with_plan(transform, run).unwrap_or_else(|| check_fft("cufftExec", cufftResult::CUFFT_INVALID_PLAN))
    }
}
