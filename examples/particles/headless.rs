//! An OpenGL context without a window or a display, through EGL.

use std::error::Error;
use std::ffi::{CString, c_void};

use glutin::context::PossiblyCurrentContext;
use glutin::display::{GetGlDisplay, GlDisplay};

/// Makes a context on the first EGL device that gives one, and makes it current. It can draw only into framebuffer objects.
#[cfg(not(target_os = "macos"))]
pub fn context() -> Result<PossiblyCurrentContext, Box<dyn Error>> {
    use glutin::api::egl::device::Device;
    use glutin::api::egl::display::Display;
    use glutin::config::{Api, ConfigSurfaceTypes, ConfigTemplateBuilder};
    use glutin::context::{ContextApi, ContextAttributesBuilder, Version};

    let open = |device: Device| -> Result<_, Box<dyn Error>> {
        let template =
            ConfigTemplateBuilder::new().with_api(Api::OPENGL).with_surface_type(ConfigSurfaceTypes::empty());
        let attributes = ContextAttributesBuilder::new().with_context_api(ContextApi::OpenGl(Some(Version::new(3, 3))));
        // SAFETY: no handle of a window or a display is passed.
        unsafe {
            let display = Display::with_device(&device, None)?;
            let config = display.find_configs(template.build())?.next().ok_or("it has no configuration for OpenGL")?;
            Ok(display.create_context(&config, &attributes.build(None))?.make_current_surfaceless()?)
        }
    };
    let mut failure: Box<dyn Error> = "EGL has no device".into();
    let context = Device::query_devices()?.find_map(|device| open(device).map_err(|error| failure = error).ok());
    context.map(PossiblyCurrentContext::Egl).ok_or_else(|| format!("cannot make an OpenGL context: {failure}").into())
}

#[cfg(target_os = "macos")]
pub fn context() -> Result<PossiblyCurrentContext, Box<dyn Error>> {
    Err("a context without a window needs EGL, which macOS lacks".into())
}

pub fn loader(context: &impl GetGlDisplay) -> impl Fn(&str) -> *const c_void {
    let display = context.display();
    move |name| CString::new(name).map_or(std::ptr::null(), |name| display.get_proc_address(&name))
}
