//! Tells what a device does: to `tracing`'s subscriber, on stderr for `OFFLOAD_DEBUG`, and to the timeline file.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tracing::Level;

use super::trace::TRACE;
use super::{Runtime, Timeline};
use crate::backend::Grid;
use crate::error::Result;
use crate::settings::{self, warn};

/// 1 prints what should be rare, 2 everything, and 3 also arguments and sources.
static DEBUG: LazyLock<u8> = LazyLock::new(settings::debug_level);

#[derive(Clone, Copy)]
pub(crate) enum Activity<'a> {
    Allocate {
        bytes: usize,
        is_pooled: bool,
    },
    Compile {
        name: &'a str,
        source: &'a str,
        is_cached: bool,
    },
    /// So many nodes of pending work have been planned, or have had the launches of an earlier plan.
    Plan {
        nodes: usize,
        is_reused: bool,
    },
    /// The device lacks a routine, so the CPU device runs it on a copy.
    #[cfg_attr(not(feature = "linalg"), allow(dead_code))]
    Detour(&'a str),
    Upload(usize),
    Download(usize),
    /// A kernel on the CPU has no grid.
    Launch {
        name: &'a str,
        grid: Option<&'a Grid>,
        arguments: &'a dyn Fn() -> String,
    },
    /// A launch of so many steps. `steps` gives the name and the arguments of each.
    Merged {
        name: &'a str,
        grid: Option<&'a Grid>,
        count: usize,
        steps: &'a dyn Fn(usize) -> (String, String),
    },
    /// One of those.
    Step {
        name: &'a str,
        arguments: &'a dyn Fn() -> String,
    },
}

impl Activity<'_> {
    fn kind(&self) -> &'static str {
        match self {
            Self::Allocate { .. } => "allocate",
            Self::Compile { .. } => "compile",
            Self::Plan { .. } => "plan",
            Self::Detour(_) => "detour",
            Self::Upload(_) => "upload",
            Self::Download(_) => "download",
            Self::Launch { .. } | Self::Merged { .. } => "launch",
            Self::Step { .. } => "step",
        }
    }

    /// What a timeline labels it with.
    fn title(&self) -> &str {
        if let Self::Launch { name, .. } | Self::Merged { name, .. } = self { name } else { self.kind() }
    }

    fn is_rare(&self) -> bool {
        matches!(self, Self::Compile { .. } | Self::Allocate { is_pooled: false, .. } | Self::Detour(_))
    }

    fn is_watched(&self) -> bool {
        *DEBUG > 0 || TRACE.is_some() || tracing::enabled!(target: "offload_array", Level::DEBUG)
    }
}

impl fmt::Display for Activity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.kind())?;
        match *self {
            Self::Allocate { bytes, is_pooled } => {
                write!(f, "{bytes} bytes from the {}", if is_pooled { "pool" } else { "driver" })
            }
            Self::Compile { name, is_cached, .. } => {
                write!(f, "{name}{}", if is_cached { " from the disk cache" } else { "" })
            }
            Self::Plan { nodes, is_reused } => {
                write!(f, "{nodes} nodes {}", if is_reused { "as before" } else { "anew" })
            }
            Self::Upload(bytes) | Self::Download(bytes) => write!(f, "{bytes} bytes"),
            Self::Detour(name) => write!(f, "through the host for {name}"),
            Self::Step { name, .. } => write!(f, "{name}"),
            Self::Launch { name, grid, .. } | Self::Merged { name, grid, .. } => {
                write!(f, "{name}")?;
                if let Some(&Grid { groups, items, rank, .. }) = grid {
                    write!(f, " in {:?} groups of {:?}", &groups[..rank], &items[..rank])?;
                }
                if let Self::Merged { count, .. } = self { write!(f, " for {count} steps") } else { Ok(()) }
            }
        }
    }
}

impl Runtime {
    /// Whether a timeline file is written. Each step then has a launch of its own, so that it can be timed.
    pub fn is_traced(&self) -> bool {
        TRACE.is_some()
    }

    /// Counts and reports work on the host, which has just ended. A timeline shows it from `start` on.
    pub fn note(&self, activity: Activity<'_>, start: Option<Instant>) {
        self.count(activity);
        if activity.is_watched() {
            self.report(activity, None);
            if let (Some(trace), Some(start)) = (&*TRACE, start) {
                trace.add_host_span(activity.title(), &activity.to_string(), start);
            }
        }
    }

    /// Counts and reports the device's work that `queue` puts on a timeline.
    #[inline]
    pub fn observe(
        &self,
        timeline: &Timeline,
        activity: Activity<'_>,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut start = None;
        if activity.is_watched() {
            self.report(activity, Some(timeline.id));
            start = TRACE.as_ref().and_then(|_| timeline.queue.record_time().ok());
        }
        queue()?;
        self.count(activity);
        if let Some(start) = start
            && let (Some(trace), Ok(end)) = (&*TRACE, timeline.queue.record_time())
        {
            // A read may be the last thing that a program does.
            if let Activity::Download(_) = activity {
                end.wait()?;
            }
            trace.add_device_span(self, timeline.id, (activity.title(), &activity.to_string()), [start, end]);
        }
        Ok(())
    }

    #[inline]
    fn count(&self, activity: Activity<'_>) {
        let (counter, amount) = match activity {
            Activity::Allocate { .. } | Activity::Detour(_) | Activity::Step { .. } => return,
            Activity::Compile { .. } => (&self.counters.compiles, 1),
            Activity::Plan { is_reused: false, .. } => (&self.counters.plans, 1),
            Activity::Plan { is_reused: true, .. } => (&self.counters.reused_plans, 1),
            Activity::Upload(bytes) => (&self.counters.bytes_up, bytes),
            Activity::Download(bytes) => (&self.counters.bytes_down, bytes),
            Activity::Launch { .. } | Activity::Merged { .. } => {
                let kernels = if let Activity::Merged { count, .. } = activity { count } else { 1 };
                self.counters.kernels.fetch_add(kernels as u64, Relaxed);
                (&self.counters.launches, 1)
            }
        };
        counter.fetch_add(amount as u64, Relaxed);
    }

    #[cold]
    fn report(&self, activity: Activity<'_>, stream: Option<usize>) {
        let (device, kind) = (tracing::field::display(&self.specs), activity.kind());
        let (kernel, bytes) = match activity {
            Activity::Compile { name, .. }
            | Activity::Launch { name, .. }
            | Activity::Merged { name, .. }
            | Activity::Detour(name)
            | Activity::Step { name, .. } => (Some(name), None),
            Activity::Plan { .. } => (None, None),
            Activity::Allocate { bytes, .. } | Activity::Upload(bytes) | Activity::Download(bytes) => {
                (None, Some(bytes))
            }
        };
        if activity.is_rare() {
            tracing::debug!(target: "offload_array", device, stream, kind, kernel, bytes, "{activity}");
        } else {
            tracing::trace!(target: "offload_array", device, stream, kind, kernel, bytes, "{activity}");
        }
        if *DEBUG >= if activity.is_rare() { 1 } else { 2 } {
            let stream = stream.map_or(String::new(), |stream| format!(", stream {stream}"));
            let detail = match activity {
                Activity::Launch { arguments, .. } | Activity::Step { arguments, .. } if *DEBUG >= 3 => {
                    format!(" with ({})", arguments())
                }
                Activity::Compile { source, .. } if *DEBUG >= 3 && !source.is_empty() => {
                    format!("\n{}", source.trim_end())
                }
                _ => String::new(),
            };
            warn(&format!("{}{stream}: {activity}{detail}", self.specs));
        }
        if let Activity::Merged { count, steps, .. } = activity
            && (*DEBUG >= 2 || tracing::enabled!(target: "offload_array", Level::TRACE))
        {
            for (name, arguments) in (0..count).map(steps) {
                self.report(Activity::Step { name: &name, arguments: &|| arguments.clone() }, stream);
            }
        }
    }
}
