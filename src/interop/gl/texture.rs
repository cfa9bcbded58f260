//! A 2-D texture as elements. OpenGL copies them to and from a buffer, so every way of sharing one serves textures too.

use std::fmt;
use std::num::NonZeroU32;
use std::rc::Rc;

use glow::HasContext;

use super::buffer::checked_bytes;
use super::context::{Binding, Context, OwnBuffer, PACK, TEXTURE, Target, UNPACK};
use super::{Buffer, Gl};
use crate::array::{IntoShape, OffloadArray, Operand, Real, lengths_and_order};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::stream::Stream;

/// Formats of one to four channels whose elements have one type.
struct Family {
    dtype: DType,
    gl_type: u32,
    /// Whether a shader sees integers, and not fractions.
    is_integer: bool,
    formats: [u32; 4],
}

macro_rules! families {
    ($($dtype:ident $gl_type:ident $is_integer:literal $($format:ident)*;)*) => {
        &[$(Family { dtype: DType::$dtype, gl_type: glow::$gl_type, is_integer: $is_integer, formats: [$(glow::$format),*] }),*]
    };
}

const FAMILIES: &[Family] = families! {
    U8 UNSIGNED_BYTE false R8 RG8 RGB8 RGBA8;
    U8 UNSIGNED_BYTE false RED RG RGB RGBA;
    U8 UNSIGNED_BYTE false R8 RG8 SRGB8 SRGB8_ALPHA8;
    U16 UNSIGNED_SHORT false R16 RG16 RGB16 RGBA16;
    F32 FLOAT false R32F RG32F RGB32F RGBA32F;
    F32 FLOAT false R16F RG16F RGB16F RGBA16F;
    U8 UNSIGNED_BYTE true R8UI RG8UI RGB8UI RGBA8UI;
    I8 BYTE true R8I RG8I RGB8I RGBA8I;
    U16 UNSIGNED_SHORT true R16UI RG16UI RGB16UI RGBA16UI;
    I16 SHORT true R16I RG16I RGB16I RGBA16I;
    U32 UNSIGNED_INT true R32UI RG32UI RGB32UI RGBA32UI;
    I32 INT true R32I RG32I RGB32I RGBA32I;
};

/// By the number of channels, less one: how pixels lie in a buffer, for fractions and for integers.
const LAYOUTS: [[u32; 2]; 4] = [
    [glow::RED, glow::RED_INTEGER],
    [glow::RG, glow::RG_INTEGER],
    [glow::RGB, glow::RGB_INTEGER],
    [glow::RGBA, glow::RGBA_INTEGER],
];

/// The settings that say how pixels lie in a buffer: for reading a texture, for writing one, and what makes them dense.
const PIXEL_STORE: [(u32, u32, i32); 5] = [
    (glow::PACK_ALIGNMENT, glow::UNPACK_ALIGNMENT, 1),
    (glow::PACK_ROW_LENGTH, glow::UNPACK_ROW_LENGTH, 0),
    (glow::PACK_SKIP_ROWS, glow::UNPACK_SKIP_ROWS, 0),
    (glow::PACK_SKIP_PIXELS, glow::UNPACK_SKIP_PIXELS, 0),
    (glow::PACK_SWAP_BYTES, glow::UNPACK_SWAP_BYTES, 0),
];

/// Level 0 of a 2-D OpenGL texture, as `[height, width, channels]`. Made by [`Gl::texture`].
///
/// Row 0 is at the texture's coordinate 0, which OpenGL draws at the bottom.
pub struct Texture<T: Real> {
    context: Rc<Context>,
    name: u32,
    layout: u32,
    gl_type: u32,
    /// It is dropped before the buffer that it stands for.
    pixels: Buffer<T>,
    own: OwnBuffer,
}

impl Gl {
    /// The 2-D texture with the name `name`. `shape` must be its `[height, width, channels]`; one channel needs no axis.
    ///
    /// | `T` | internal formats, for `R` as for `RG`, `RGB` and `RGBA` |
    /// |---|---|
    /// | `u8` | `R8`, `R8UI`, the unsized ones, `SRGB8`, `SRGB8_ALPHA8` |
    /// | `f32` | `R32F`; `R16F`, to which OpenGL rounds |
    /// | `u16` | `R16`, `R16UI` |
    /// | `i8`, `i16`, `i32`, `u32` | `R8I`, `R16I`, `R32I`, `R32UI` |
    ///
    /// # Safety
    /// While the result lives, the texture must not be deleted or given new storage.
    pub unsafe fn texture<T: Real>(&self, stream: &Stream, name: u32, shape: impl IntoShape) -> Result<Texture<T>> {
        const OPERATION: &str = "take an OpenGL texture as";
        let ((shape, order), gl) = (lengths_and_order(shape), self.context.check_current()?);
        let refusal = |reason: String| {
            Err(Error::argument("take an OpenGL texture", format!("as shape {:?}, {reason}", &shape[..])))
        };
        // SAFETY: the context is current.
        if !NonZeroU32::new(name).is_some_and(|name| unsafe { gl.is_texture(glow::NativeTexture(name)) }) {
            return refusal(format!("{name} is not the name of a texture that has been bound"));
        }
        let bound = Binding::new(gl, TEXTURE, name);
        if bound.bound() != name {
            // SAFETY: the context is current. This clears the error of binding it.
            unsafe { gl.get_error() };
            return refusal(format!("texture {name} is not a 2-D one"));
        }
        let [height, width, format] = [glow::TEXTURE_HEIGHT, glow::TEXTURE_WIDTH, glow::TEXTURE_INTERNAL_FORMAT]
            // SAFETY: the context is current, and each parameter is one number.
            .map(|parameter| unsafe { gl.get_tex_level_parameter_i32(TEXTURE.0, 0, parameter) } as usize);
        let place = |family: &Family| family.formats.iter().position(|&own| own as usize == format);
        let Some((family, place)) = FAMILIES.iter().find_map(|family| Some((family, place(family)?))) else {
            return refusal(format!("texture {name} has the format {format:#06x}, which no element type stands for"));
        };
        let found = [height, width, place + 1];
        if family.dtype != T::DTYPE
            || !(shape[..] == found || place == 0 && shape[..] == found[..2])
            || !order.is_sorted()
        {
            return refusal(format!(
                "texture {name} holds {}{found:?} in C order, and {} was asked for",
                family.dtype,
                T::DTYPE
            ));
        }
        let own = OwnBuffer::new(&self.context, checked_bytes::<T>(OPERATION, &shape)?)?;
        // SAFETY: nothing else knows the buffer.
        let pixels = unsafe { self.buffer(stream, own.name, &shape[..]) }?;
        let (layout, gl_type) = (LAYOUTS[place][usize::from(family.is_integer)], family.gl_type);
        Ok(Texture { context: self.context.clone(), name, layout, gl_type, pixels, own })
    }
}

impl<T: Real> Texture<T> {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.pixels.shape()
    }

    /// Whether the pixels stay in the device's memory. If not, each use copies them through the host, and waits.
    pub fn is_shared(&self) -> bool {
        self.pixels.is_shared()
    }

    /// A copy of the present pixels, on the texture's stream.
    pub fn read(&self) -> Result<OffloadArray<T>> {
        // SAFETY: the context is current, and OpenGL checks that the pixels fit the buffer.
        self.transfer(PACK, |gl| unsafe {
            gl.get_tex_image(TEXTURE.0, 0, self.layout, self.gl_type, glow::PixelPackData::BufferOffset(0));
        })?;
        self.pixels.read()
    }

    /// Overwrites every pixel with `source`, broadcast to the texture's shape. It fails as [`Buffer::write`] does.
    pub fn write(&mut self, source: impl Operand<T>) -> Result<()> {
        self.pixels.write(source)?;
        let (height, width, pixels) =
            (self.shape()[0] as i32, self.shape()[1] as i32, glow::PixelUnpackData::BufferOffset(0));
        // SAFETY: as in `read`.
        self.transfer(UNPACK, |gl| unsafe {
            gl.tex_sub_image_2d(TEXTURE.0, 0, 0, 0, width, height, self.layout, self.gl_type, pixels);
        })
    }

    /// Calls `copy` with the texture bound, and its buffer as dense pixels.
    fn transfer(&self, target: Target, copy: impl FnOnce(&glow::Context)) -> Result<()> {
        let gl = self.context.settled()?;
        let _bound = [Binding::new(gl, TEXTURE, self.name), Binding::new(gl, target, self.own.name)];
        // SAFETY: the context is current, and each setting is one number.
        let exchange = |(setting, value)| unsafe {
            let before = gl.get_parameter_i32(setting);
            gl.pixel_store_i32(setting, value);
            (setting, before)
        };
        let before =
            PIXEL_STORE.map(|(pack, unpack, dense)| exchange((if target.0 == PACK.0 { pack } else { unpack }, dense)));
        copy(gl);
        before.into_iter().for_each(|setting| _ = exchange(setting));
        Ok(())
    }
}

impl<T: Real> fmt::Debug for Texture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OpenGL texture {} as {}{:?}", self.name, T::DTYPE, self.shape())
    }
}
