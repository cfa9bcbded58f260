//! A driver that claims OpenGL's context, and then refuses its buffers.

#[path = "../../examples/particles/headless.rs"]
mod headless;

use glow::HasContext;

use super::faulty::{Bench, INJECTED};
use crate::backend::graphics::{GlMemory, Graphics};
use crate::gl::Gl;
use crate::{Error, Result};

impl Graphics for &'static Bench {
    fn drives_current_context(&self) -> bool {
        true
    }

    unsafe fn register(&self, _: u32) -> Result<Box<dyn GlMemory>> {
        Err(Error::Driver { call: INJECTED, message: "it is another GPU's".into() })
    }
}

#[test]
fn a_buffer_that_cannot_be_registered_is_copied() {
    let context = headless::context().unwrap();
    let loader = headless::loader(&context);
    Bench::each(
        |_| (),
        |bench| {
            // SAFETY: the context is current, and outlives the buffer, which nothing else knows.
            let mut buffer = unsafe {
                let (raw, gl) = (glow::Context::from_loader_function(&loader), Gl::current(&loader)?);
                let name = raw.create_buffer().unwrap();
                raw.bind_buffer(glow::ARRAY_BUFFER, Some(name));
                raw.buffer_data_u8_slice(glow::ARRAY_BUFFER, &[1, 2, 3], glow::DYNAMIC_DRAW);
                gl.buffer::<u8>(&bench.device().new_stream()?, name.0.get(), 3)?
            };
            assert!(!buffer.is_shared());
            buffer.write(buffer.read()? * 2)?;
            assert_eq!(buffer.read()?.to_vec()?, [2, 4, 6]);
            Ok(())
        },
    );
}
