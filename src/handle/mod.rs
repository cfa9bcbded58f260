//! Arrays without an element type, and streams without a public face. Every operation is recorded here, under the lock
//! of its device's [`Engine`], and every read starts its work from here.

mod access;
mod array;
mod blocks;
mod call;
mod caller;
mod create;
mod engine;
#[cfg(feature = "gl")]
mod foreign;
mod indexing;
mod inherit;
mod looping;
mod operations;
mod origin;
mod record;
mod replay;
mod shared;
mod stream;
mod tape;
mod taped_body;
#[cfg(debug_assertions)]
mod watch;
mod write;

pub(crate) use array::{Handle, Input};
pub(crate) use caller::Caller;
pub(crate) use engine::Engine;
pub(crate) use looping::step_indices;
pub(crate) use origin::{Entry, Listening, Origin, Tape};
pub(crate) use stream::StreamState;
pub(crate) use tape::{Function, Kept, KeptList, Rule, note};
pub(crate) use taped_body::{TapedBody, TapedLoop, TapedStep};
