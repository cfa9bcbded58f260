//! Takes turns with OpenGL on one buffer's memory.
//! Invariant: the device has it exactly while a [`Turn`] lives.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use glow::HasContext;

use super::context::Context;
use crate::backend::Memory;
use crate::backend::graphics::GlMemory;
use crate::error::Result;
use crate::handle::StreamState;
use crate::runtime::Timeline;

pub(super) struct Shared {
    context: Rc<Context>,
    /// `None` only while it is dropped.
    memory: Option<Box<dyn GlMemory>>,
    turn: RefCell<Weak<Turn>>,
    /// The queue of the latest turn.
    latest: Cell<Option<&'static Timeline>>,
    /// How that turn has ended.
    released: RefCell<Result<()>>,
}

pub(super) struct Turn {
    shared: Rc<Shared>,
    state: StreamState,
    pub memory: Arc<dyn Memory>,
}

impl Shared {
    pub fn new(context: Rc<Context>, memory: Box<dyn GlMemory>) -> Rc<Self> {
        Rc::new(Self {
            context,
            memory: Some(memory),
            turn: RefCell::default(),
            latest: Cell::new(None),
            released: RefCell::new(Ok(())),
        })
    }

    fn memory(&self) -> &dyn GlMemory {
        self.memory.as_deref().expect("it has not been dropped")
    }

    pub fn check_released(&self) -> Result<()> {
        self.released.borrow().clone()
    }

    /// Gives the memory to a stream's queue. A launch that names a buffer twice has one turn.
    pub fn take_turn(self: &Rc<Self>, state: &StreamState) -> Result<Rc<Turn>> {
        if let Some(turn) = self.turn.borrow().upgrade() {
            return Ok(turn);
        }
        let (gl, timeline) = (self.context.settled()?, state.timeline());
        if let Some(earlier) = self.latest.get().filter(|earlier| earlier.id != timeline.id) {
            timeline.wait_for(&earlier.checkpoint()?)?;
        }
        self.latest.set(Some(timeline));
        if self.memory().needs_waits() {
            // SAFETY: the context is current.
            unsafe { gl.finish() };
        }
        let turn = Rc::new(Turn {
            memory: self.memory().acquire(&*timeline.queue)?,
            shared: self.clone(),
            state: state.clone(),
        });
        self.turn.replace(Rc::downgrade(&turn));
        Ok(turn)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (memory, queue) = (self.shared.memory(), &*self.state.timeline().queue);
        let released = memory.release(queue).and_then(|()| if memory.needs_waits() { queue.finish() } else { Ok(()) });
        *self.shared.released.borrow_mut() = released.inspect_err(|error| self.state.report(error));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The context may be gone, and a driver may crash on a buffer of such a one.
        if self.context.check_current().is_err() {
            std::mem::forget(self.memory.take());
        }
    }
}
