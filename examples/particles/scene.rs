//! Draws the fountain from vertex buffers that the simulation computes into.

use std::error::Error;
use std::ffi::c_void;
use std::time::{Duration, Instant};

use glow::HasContext;
use offload_array::gl::{Buffer, Gl};
use offload_array::{Stats, Stream};

use crate::fountain::Fountain;

pub const SIDE: i32 = 640;

const VERTEX_SHADER: &str = "#version 330 core
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 colour;
uniform float brightness;
out vec3 light;
void main() {
    light = colour * brightness;
    // Those at the nozzle are not drawn.
    gl_Position = vec4(1.1 * position.x, position.y - 0.3 * position.z - 0.55, position == vec3(0.0) ? 2.0 : 0.0, 1.0);
}";

const FRAGMENT_SHADER: &str = "#version 330 core
in vec3 light;
out vec4 pixel;
void main() { pixel = vec4(light, 1.0); }";

/// Its context must be current until it has been dropped.
pub struct Scene {
    gl: glow::Context,
    /// Light adds up in floating point here.
    canvas: glow::Framebuffer,
    stream: Stream,
    fountain: Fountain,
    positions: Buffer<f32>,
    colours: Buffer<f32>,
}

impl Scene {
    /// # Safety
    /// `loader` must give the functions of the current context.
    pub unsafe fn new(loader: impl Fn(&str) -> *const c_void, count: usize) -> Result<Self, Box<dyn Error>> {
        // SAFETY: the context is current, no pointer is passed, and nothing else touches the buffers.
        unsafe {
            let (sharing, gl) = (Gl::current(&loader)?, glow::Context::from_loader_function(&loader));
            let stream = sharing.best_device()?.new_stream()?;
            gl.bind_vertex_array(Some(gl.create_vertex_array()?));
            let attribute = |location| -> Result<_, Box<dyn Error>> {
                let buffer = gl.create_buffer()?;
                gl.bind_buffer(glow::ARRAY_BUFFER, Some(buffer));
                gl.buffer_data_size(glow::ARRAY_BUFFER, (count * size_of::<[f32; 3]>()).try_into()?, glow::STREAM_DRAW);
                gl.vertex_attrib_pointer_f32(location, 3, glow::FLOAT, false, 0, 0);
                gl.enable_vertex_attrib_array(location);
                Ok(sharing.buffer::<f32>(&stream, buffer.0.get(), [count, 3])?)
            };
            let (positions, colours) = (attribute(0)?, attribute(1)?);

            let program = gl.create_program()?;
            for (kind, source) in [(glow::VERTEX_SHADER, VERTEX_SHADER), (glow::FRAGMENT_SHADER, FRAGMENT_SHADER)] {
                let shader = gl.create_shader(kind)?;
                gl.shader_source(shader, source);
                gl.compile_shader(shader);
                gl.attach_shader(program, shader);
            }
            gl.link_program(program);
            if !gl.get_program_link_status(program) {
                return Err(gl.get_program_info_log(program).into());
            }
            gl.use_program(Some(program));
            gl.uniform_1_f32(gl.get_uniform_location(program, "brightness").as_ref(), (7e4 / count as f32).min(1.0));
            gl.enable(glow::BLEND);
            gl.blend_func(glow::ONE, glow::ONE);

            let (canvas, pixels) = (gl.create_framebuffer()?, gl.create_renderbuffer()?);
            gl.bind_renderbuffer(glow::RENDERBUFFER, Some(pixels));
            gl.renderbuffer_storage(glow::RENDERBUFFER, glow::RGBA16F, SIDE, SIDE);
            gl.bind_framebuffer(glow::FRAMEBUFFER, Some(canvas));
            gl.framebuffer_renderbuffer(glow::FRAMEBUFFER, glow::COLOR_ATTACHMENT0, glow::RENDERBUFFER, Some(pixels));
            gl.viewport(0, 0, SIDE, SIDE);
            Ok(Self { gl, canvas, fountain: Fountain::new(&stream, count)?, stream, positions, colours })
        }
    }

    /// One step of the simulation, into the vertex buffers.
    pub fn advance(&mut self) -> offload_array::Result<()> {
        self.fountain.step();
        self.positions.write(&self.fountain.position)?;
        self.colours.write(self.fountain.colour())
    }

    pub fn draw(&self) {
        // SAFETY: the context is current, and the buffers hold so many vertices.
        unsafe {
            self.gl.bind_framebuffer(glow::FRAMEBUFFER, Some(self.canvas));
            self.gl.clear(glow::COLOR_BUFFER_BIT);
            self.gl.draw_arrays(glow::POINTS, 0, self.positions.shape()[0] as i32);
        }
    }

    /// Copies the picture to a window of this size.
    pub fn show(&self, width: i32, height: i32) {
        // SAFETY: the context is current.
        unsafe {
            self.gl.bind_framebuffer(glow::DRAW_FRAMEBUFFER, None);
            self.gl.blit_framebuffer(0, 0, SIDE, SIDE, 0, 0, width, height, glow::COLOR_BUFFER_BIT, glow::LINEAR);
        }
    }

    /// Red, green and blue, from the top row down.
    pub fn pixels(&self) -> Vec<u8> {
        let mut pixels = vec![0; 3 * (SIDE * SIDE) as usize];
        let target = glow::PixelPackData::Slice(Some(&mut pixels));
        // SAFETY: the context is current, and the pixels fit, since their rows need no padding.
        unsafe { self.gl.read_pixels(0, 0, SIDE, SIDE, glow::RGB, glow::UNSIGNED_BYTE, target) };
        pixels.rchunks(3 * SIDE as usize).flatten().copied().collect()
    }

    /// Waits for all work, and gives the time and the device's counters.
    pub fn mark(&self) -> offload_array::Result<(Instant, Stats)> {
        self.stream.sync()?;
        // SAFETY: the context is current.
        unsafe { self.gl.finish() };
        Ok((Instant::now(), self.stream.device().stats()))
    }

    /// Prints what each of so many frames since a mark has cost.
    pub fn report(&self, (start, before): (Instant, Stats), frames: u32) -> offload_array::Result<()> {
        let (end, after) = self.mark()?;
        let time = (end - start).checked_div(frames).unwrap_or(Duration::ZERO);
        let bytes =
            (after.bytes_up + after.bytes_down - before.bytes_up - before.bytes_down) / u64::from(frames.max(1));
        let path = if self.positions.is_shared() { "shared with" } else { "copied to" };
        // SAFETY: the context is current.
        let renderer = unsafe { self.gl.get_parameter_string(glow::RENDERER) };
        println!("{}, {path} {renderer}: {time:.2?} a frame, and {bytes} bytes through the host", self.stream.device());
        Ok(())
    }
}
