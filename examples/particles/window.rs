//! Shows the scene in a window, by winit and glutin.

use std::error::Error;
use std::num::NonZeroU32;

use glutin::config::ConfigTemplateBuilder;
use glutin::context::{ContextApi, ContextAttributesBuilder, PossiblyCurrentContext, Version};
use glutin::display::GetGlDisplay;
use glutin::prelude::*;
use glutin::surface::{Surface, SwapInterval, WindowSurface};
use glutin_winit::{DisplayBuilder, GlWindow};
use winit::application::ApplicationHandler;
use winit::dpi::PhysicalSize;
use winit::event::WindowEvent;
use winit::event_loop::{ActiveEventLoop, EventLoop};
use winit::raw_window_handle::HasWindowHandle;
use winit::window::{Window, WindowId};

use crate::scene::SIDE;
use crate::{Options, Show, headless};

/// Its fields are dropped in this order.
struct Opened {
    show: Show,
    surface: Surface<WindowSurface>,
    context: PossiblyCurrentContext,
    window: Window,
}

struct Application {
    options: Options,
    opened: Option<Opened>,
    outcome: Result<(), Box<dyn Error>>,
}

impl Opened {
    fn new(events: &ActiveEventLoop, options: &Options) -> Result<Self, Box<dyn Error>> {
        let attributes =
            Window::default_attributes().with_title("Fountain").with_inner_size(PhysicalSize::new(SIDE, SIDE));
        let template = ConfigTemplateBuilder::new().with_alpha_size(0).with_depth_size(0).with_stencil_size(0);
        let builder = DisplayBuilder::new().with_window_attributes(Some(attributes));
        let (window, config) = builder.build(events, template, |configs| {
            configs.min_by_key(GlConfig::num_samples).expect("glutin offers at least one")
        })?;
        let (window, display) = (window.ok_or("cannot open a window")?, config.display());
        let attributes = ContextAttributesBuilder::new().with_context_api(ContextApi::OpenGl(Some(Version::new(3, 3))));
        // SAFETY: the window outlives the surface and the context, which is current for the scene's life.
        unsafe {
            let surface = display.create_window_surface(&config, &window.build_surface_attributes(<_>::default())?)?;
            let context = display.create_context(&config, &attributes.build(Some(window.window_handle()?.as_raw())))?;
            let context = context.make_current(&surface)?;
            // Not every display can wait for its refresh.
            let _ = surface.set_swap_interval(&context, SwapInterval::Wait(NonZeroU32::MIN));
            Ok(Self { show: Show::new(headless::loader(&context), options)?, surface, context, window })
        }
    }

    /// Whether more frames are to come.
    fn redraw(&mut self) -> Result<bool, Box<dyn Error>> {
        let (has_more, size) = (self.show.next_frame()?, self.window.inner_size());
        self.show.scene.show(size.width as i32, size.height as i32);
        self.surface.swap_buffers(&self.context)?;
        self.window.request_redraw();
        Ok(has_more)
    }
}

impl ApplicationHandler for Application {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        self.outcome = Opened::new(events, &self.options).map(|opened| self.opened = Some(opened));
        match &self.opened {
            Some(opened) => opened.window.request_redraw(),
            None => events.exit(),
        }
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        let Some(opened) = &mut self.opened else { return };
        let has_more = match event {
            WindowEvent::Resized(_) => return opened.window.resize_surface(&opened.surface, &opened.context),
            WindowEvent::RedrawRequested => opened.redraw(),
            WindowEvent::CloseRequested => Ok(false),
            _ => return,
        };
        if !matches!(has_more, Ok(true)) {
            self.outcome = has_more.and_then(|_| opened.show.end());
            self.opened = None;
            events.exit();
        }
    }
}

pub fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let events = EventLoop::new().map_err(|error| format!("cannot open a window ({error}); try --headless"))?;
    let mut application = Application { options, opened: None, outcome: Ok(()) };
    events.run_app(&mut application)?;
    application.outcome
}
