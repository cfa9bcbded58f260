//! What a back end does to share buffers with OpenGL, and how the current context is found.

use std::sync::{Arc, LazyLock};

use libloading::Library;

use super::{Driver, Memory, Queue};
use crate::error::Result;

pub(crate) trait Graphics {
    /// Whether it can use the buffers of the calling thread's context as it is.
    fn drives_current_context(&self) -> bool {
        false
    }

    /// The same device opened anew, if it can use a context's buffers that way.
    fn reopened_for(&self, _context: GlContext) -> Option<Box<dyn Driver>> {
        None
    }

    /// # Safety
    /// The device must be able to use the current context's buffers, of which this must be one.
    unsafe fn register(&self, buffer: u32) -> Result<Box<dyn GlMemory>>;
}

/// An OpenGL buffer that is known to a device. Its context must be current for every call, and for its drop.
pub(crate) trait GlMemory {
    /// Whether OpenGL must be idle before `acquire`, and the queue after `release`. Else the driver orders the two.
    fn needs_waits(&self) -> bool;
    /// The buffer's memory, for the work that is queued until `release`.
    fn acquire(&self, queue: &dyn Queue) -> Result<Arc<dyn Memory>>;
    fn release(&self, queue: &dyn Queue) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WindowSystem {
    Egl,
    Glx,
    Wgl,
    Cgl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GlContext {
    pub system: WindowSystem,
    pub handle: usize,
    /// Its display. On WGL its device context, and on CGL its share group.
    pub display: usize,
}

/// Each system's library, and its functions for the two handles.
const SYSTEMS: &[(WindowSystem, &str, [&str; 2])] = if cfg!(windows) {
    &[
        (WindowSystem::Wgl, "opengl32.dll", ["wglGetCurrentContext", "wglGetCurrentDC"]),
        (WindowSystem::Egl, "libEGL.dll", ["eglGetCurrentContext", "eglGetCurrentDisplay"]),
    ]
} else if cfg!(target_os = "macos") {
    &[(
        WindowSystem::Cgl,
        "/System/Library/Frameworks/OpenGL.framework/OpenGL",
        ["CGLGetCurrentContext", "CGLGetShareGroup"],
    )]
} else {
    &[
        (WindowSystem::Egl, "libEGL.so.1", ["eglGetCurrentContext", "eglGetCurrentDisplay"]),
        (WindowSystem::Glx, "libGL.so.1", ["glXGetCurrentContext", "glXGetCurrentDisplay"]),
    ]
};

static LIBRARIES: LazyLock<Vec<Option<Library>>> = LazyLock::new(|| {
    // SAFETY: these are the system's own libraries, which a program that draws has loaded already.
    SYSTEMS.iter().map(|&(_, name, _)| unsafe { Library::new(name) }.ok()).collect()
});

impl GlContext {
    /// The calling thread's, unless it has none or that comes from another system, such as OSMesa.
    pub fn current() -> Option<Self> {
        type Current = unsafe extern "system" fn() -> usize;
        type OfContext = unsafe extern "system" fn(usize) -> usize;
        SYSTEMS.iter().zip(&*LIBRARIES).find_map(|(&(system, _, [context, display]), library)| {
            let library = library.as_ref()?;
            // SAFETY: those are the functions' types, and they only read the thread's state.
            unsafe {
                let handle = Some(library.get::<Current>(context).ok()?()).filter(|&handle| handle != 0)?;
                let display = match system {
                    WindowSystem::Cgl => library.get::<OfContext>(display).ok()?(handle),
                    _ => library.get::<Current>(display).ok()?(),
                };
                Some(Self { system, handle, display })
            }
        })
    }
}
