//! Dense factorings by cuSOLVER, and substitution by cuBLAS.

use std::ffi::c_char;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cublas::sys as blas;
use cudarc::cusolver::sys::{self as dense, cublasFillMode_t, cudaDataType_t, cusolverEigMode_t};
use libloading::Library;
use parking_lot::Mutex;

use super::Context;
use super::library::{NOT_FOUND, address, check, checked_call as call};
use super::vendor::factor;
use crate::backend::{Factoring, Factors, Matrices, Solver, Substitution};
use crate::dtype::DType;
use crate::error::Result;

/// The libraries' state for one stream. Like its stream, it is never destroyed.
pub(super) struct DenseSolver {
    library: &'static Library,
    context: Context,
    handle: usize,
    parameters: usize,
    /// Locked while the handle is in use. The last is the largest, and queued work may still use any.
    host_scratch: Mutex<Vec<Vec<u128>>>,
    blas: (&'static Library, Arc<Mutex<Option<usize>>>),
}

/// A call either tells how many bytes of scratch memory it needs on the device and on the host, or runs.
enum Mode<'a> {
    Measure(&'a mut [usize; 2]),
    Run { scratch: [(usize, usize); 2], status: usize },
}

fn element(dtype: DType) -> cudaDataType_t {
    match dtype {
        DType::F32 => cudaDataType_t::CUDA_R_32F,
        DType::F64 => cudaDataType_t::CUDA_R_64F,
        DType::Complex32 => cudaDataType_t::CUDA_C_32F,
        _ => cudaDataType_t::CUDA_C_64F,
    }
}

impl DenseSolver {
    pub fn new(
        library: &'static Library,
        (context, stream): (Context, usize),
        blas: (&'static Library, Arc<Mutex<Option<usize>>>),
    ) -> Result<Self> {
        // The calls with 64-bit sizes came with CUDA 11.1.
        check("cusolverDnXgesvd", address(library, "cusolverDnXgesvd").map_or(NOT_FOUND, |_| 0))?;
        context.bind()?;
        let (mut handle, mut parameters) = (null_mut(), null_mut());
        // SAFETY: the pointers are to live handles, and the stream is live.
        unsafe {
            call!(library, dense::cusolverDnCreate(&mut handle))?;
            call!(library, dense::cusolverDnSetStream(handle, stream as _))?;
            call!(library, dense::cusolverDnCreateParams(&mut parameters))?;
        }
        let (handle, parameters) = (handle as usize, parameters as usize);
        Ok(Self { library, context, handle, parameters, host_scratch: Mutex::default(), blas })
    }

    /// # Safety
    /// The handle must be locked. To run, the addresses must be as for [`Solver::factor`].
    unsafe fn call(&self, factoring: &Factoring, [a, first, u, vh]: [usize; 4], mode: Mode<'_>) -> Result<()> {
        let (library, handle, parameters) = (self.library, self.handle as _, self.parameters as _);
        let (m, n, dtype) = (factoring.rows as i64, factoring.columns as i64, factoring.dtype);
        let (own, real) = (element(dtype), element(dtype.real()));
        /// Calls one of two twins, whose arguments differ only at the end. The first lacks those in brackets.
        macro_rules! either {
            ($measure:ident, $run:ident, ($($head:expr),*), [$($extra:expr),*]) => {
                match mode {
                    Mode::Measure([on_device, on_host]) => {
                        call!(library, dense::$measure(handle, parameters, $($head,)* own, on_device, on_host))
                    }
                    Mode::Run { scratch: [(device, device_bytes), (host, host_bytes)], status } => call!(
                        library,
                        dense::$run(
                            handle, parameters, $($head,)* $($extra,)* own,
                            device as _, device_bytes, host as _, host_bytes, status as _
                        )
                    ),
                }
            };
        }
        /// The same for the older calls, which have a name for each type and count elements.
        macro_rules! form_q {
            ($measure:ident, $run:ident) => {{
                let (m, n, mut len) = (m as i32, n as i32, 0);
                match mode {
                    Mode::Measure(bytes) => {
                        call!(library, dense::$measure(handle, m, n, n, a as _, m, first as _, &mut len))
                            .map(|()| bytes[0] = len as usize * dtype.size())
                    }
                    Mode::Run { scratch: [(device, bytes), _], status } => {
                        len = (bytes / dtype.size()) as i32;
                        call!(
                            library,
                            dense::$run(handle, m, n, n, a as _, m, first as _, device as _, len, status as _)
                        )
                    }
                }
            }};
        }
        self.context.bind()?;
        // SAFETY: the caller vouches for the handle and the addresses, and all matrices are dense by columns.
        #[rustfmt::skip]
        return unsafe {
            match factoring.factors {
                Factors::Lu => either!(cusolverDnXgetrf_bufferSize, cusolverDnXgetrf, (m, n, own, a as _, m), [first as _]),
                Factors::Cholesky => {
                    let half = cublasFillMode_t::CUBLAS_FILL_MODE_LOWER;
                    either!(cusolverDnXpotrf_bufferSize, cusolverDnXpotrf, (half, n, own, a as _, m), [])
                }
                Factors::Reflectors => {
                    either!(cusolverDnXgeqrf_bufferSize, cusolverDnXgeqrf, (m, n, own, a as _, m, own, first as _), [])
                }
                Factors::Q => match dtype {
                    DType::F32 => form_q!(cusolverDnSorgqr_bufferSize, cusolverDnSorgqr),
                    DType::F64 => form_q!(cusolverDnDorgqr_bufferSize, cusolverDnDorgqr),
                    DType::Complex32 => form_q!(cusolverDnCungqr_bufferSize, cusolverDnCungqr),
                    _ => form_q!(cusolverDnZungqr_bufferSize, cusolverDnZungqr),
                },
                Factors::Eigen { has_vectors } => {
                    use cusolverEigMode_t::{CUSOLVER_EIG_MODE_NOVECTOR as VALUES, CUSOLVER_EIG_MODE_VECTOR as VECTORS};
                    let (job, half) = (if has_vectors { VECTORS } else { VALUES }, cublasFillMode_t::CUBLAS_FILL_MODE_LOWER);
                    either!(cusolverDnXsyevd_bufferSize, cusolverDnXsyevd, (job, half, n, own, a as _, m, real, first as _), [])
                }
                Factors::Singular { has_vectors } => {
                    let job = if has_vectors { b'S' } else { b'N' } as c_char;
                    either!(
                        cusolverDnXgesvd_bufferSize, cusolverDnXgesvd,
                        (job as _, job as _, m, n, own, a as _, m, real, first as _, own, u as _, m, own, vh as _, n), []
                    )
                }
            }
        };
    }

    /// The handle must be locked.
    fn measure(&self, factoring: &Factoring) -> Result<[usize; 2]> {
        let mut bytes = [0; 2];
        // SAFETY: measuring touches no matrix.
        unsafe { self.call(factoring, [0; 4], Mode::Measure(&mut bytes)) }.map(|()| bytes)
    }
}

impl Solver for DenseSolver {
    fn scratch_bytes(&self, factoring: &Factoring) -> Result<usize> {
        let _locked = self.host_scratch.lock();
        self.measure(factoring).map(|bytes| bytes[0])
    }

    unsafe fn factor(&self, factoring: &Factoring, results: [usize; 4], scratch: usize, status: usize) -> Result<()> {
        let mut blocks = self.host_scratch.lock();
        let [device_bytes, host_bytes] = self.measure(factoring)?;
        let words = host_bytes.div_ceil(size_of::<u128>());
        if blocks.last().is_none_or(|block| block.len() < words) {
            blocks.push(vec![0; words.next_power_of_two()]);
        }
        let host = blocks.last_mut().expect("one has been added").as_mut_ptr() as usize;
        let mode = Mode::Run { scratch: [(scratch, device_bytes), (host, host_bytes)], status };
        // SAFETY: the handle is locked, and the caller vouches for the addresses.
        unsafe { self.call(factoring, results, mode) }
    }

    /// cuBLAS counts by columns. It sees right sides that lie by rows as transposed, and so gets the transposed system.
    unsafe fn substitute(&self, substitution: &Substitution, [x, a]: [usize; 2]) -> Result<()> {
        use blas::{cublasDiagType_t::*, cublasFillMode_t::*, cublasOperation_t::*, cublasSideMode_t::*};
        let &Substitution { dtype, len, columns, triangle, right, is_upper, is_unit } = substitution;
        let describe = |buffer: usize, own: Matrices, width: usize| {
            let leading = own.strides[if own.is_by_rows(width) { 1 } else { 2 }];
            (buffer + own.offset * dtype.size(), leading as i32, own.is_by_rows(width))
        };
        let ((a, a_leading, a_is_turned), (x, x_leading, x_is_turned)) =
            (describe(a, triangle, len), describe(x, right, columns));
        // A single column may be seen either way, and is solved far faster as a vector.
        let (is_vector, step) = (columns == 1, right.strides[1] as i32);
        let x_is_turned = x_is_turned && !is_vector;
        let (side, m, n) =
            if x_is_turned { (CUBLAS_SIDE_RIGHT, columns, len) } else { (CUBLAS_SIDE_LEFT, len, columns) };
        let half = if is_upper == a_is_turned { CUBLAS_FILL_MODE_LOWER } else { CUBLAS_FILL_MODE_UPPER };
        let order = if a_is_turned == x_is_turned { CUBLAS_OP_N } else { CUBLAS_OP_T };
        let (diagonal, one) = (if is_unit { CUBLAS_DIAG_UNIT } else { CUBLAS_DIAG_NON_UNIT }, factor(dtype, 1));
        let (library, locked) = (self.blas.0, self.blas.1.lock());
        let handle = locked.expect("cuBLAS has started before cuSOLVER");
        self.context.bind()?;
        macro_rules! solve {
            ($vector:ident, $matrix:ident) => {
                if is_vector {
                    let (len, a) = (len as i32, a as _);
                    call!(library, blas::$vector(handle as _, half, order, diagonal, len, a, a_leading, x as _, step))
                } else {
                    solve!($matrix)
                }
            };
            ($function:ident) => {
                call!(
                    library,
                    blas::$function(
                        handle as _,
                        side,
                        half,
                        order,
                        diagonal,
                        m as i32,
                        n as i32,
                        (&raw const one).cast(),
                        a as _,
                        a_leading,
                        x as _,
                        x_leading
                    )
                )
            };
        }
        // SAFETY: the handle is locked, the factor is of the element's type, and the caller vouches for the rest.
        unsafe {
            match dtype {
                DType::F32 => solve!(cublasStrsv_v2, cublasStrsm_v2),
                DType::F64 => solve!(cublasDtrsv_v2, cublasDtrsm_v2),
                DType::Complex32 => solve!(cublasCtrsv_v2, cublasCtrsm_v2),
                _ => solve!(cublasZtrsv_v2, cublasZtrsm_v2),
            }
        }
    }
}
