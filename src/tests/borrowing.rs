//! Memory that the library has only borrowed.

use std::sync::Arc;

use crate::backend::Foreign;
use crate::prelude::*;
use crate::{DType, Result};

#[test]
fn no_result_takes_over_borrowed_memory() -> Result<()> {
    let (stream, mut host) = (Device::cpu().new_stream()?, vec![5_i32; 100]);
    let memory = Arc::new(Foreign(host.as_mut_ptr() as usize));
    // SAFETY: this is the CPU device, and the vector is left alone until both arrays have been read.
    let borrow = || OffloadArray::<i32>::new(unsafe { stream.state.borrow(memory.clone(), &[100], DType::I32) });
    let sum = borrow() + 1;
    assert_eq!(sum.to_vec()?, [6; 100]);
    let mut written = borrow();
    written.slice_assign(s![..1], 9);
    assert_eq!(written.to_vec()?[..2], [9, 5]);
    assert_eq!(host, [5; 100]);
    Ok(())
}
