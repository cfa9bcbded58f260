//! Writes the timeline that `OFFLOAD_TRACE` names, in Chrome's trace format.
//! Invariant: the file is whole JSON after each write, since a process may end at any time.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Runtime, Timeline};
use crate::backend::Signal;
use crate::settings::warn;

const END: &str = "\n]\n";
/// The process that the host's own work is shown in. Each device is another.
const HOST: usize = 0;

pub(super) static TRACE: LazyLock<Option<Trace>> = LazyLock::new(|| {
    let path = std::env::var_os("OFFLOAD_TRACE").filter(|path| !path.is_empty())?;
    let opening = format!("[\n{}{END}", label("process", (HOST, 0), "host"));
    let file = File::create(&path).and_then(|mut file| file.write_all(opening.as_bytes()).map(|()| file));
    let file = file.inspect_err(|error| warn(&format!("cannot write the trace {}: {error}", path.display()))).ok()?;
    Some(Trace { start: Instant::now(), state: Mutex::new(State { file: Some(file), rows: BTreeMap::new() }) })
});

/// A moment that a device and the host have both timed.
pub(super) struct Origin {
    signal: Box<dyn Signal>,
    time: Duration,
}

/// Work whose times are not known yet.
struct Span {
    title: String,
    detail: String,
    signals: [Box<dyn Signal>; 2],
}

/// One stream.
struct Row {
    origin: Arc<Origin>,
    open: VecDeque<Span>,
    /// The end of the last span. A driver's rounding must not let the next one start before it.
    end: Duration,
}

/// A process and a thread of the trace.
type Place = (usize, usize);

struct State {
    /// `None` after a write has failed.
    file: Option<File>,
    rows: BTreeMap<Place, Row>,
}

pub(super) struct Trace {
    start: Instant,
    state: Mutex<State>,
}

fn quoted(text: &str) -> String {
    let escape = |c: char| if c < ' ' || c == '"' || c == '\\' { format!("\\u{:04x}", c as u32) } else { c.into() };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn label(what: &str, (pid, tid): Place, name: &str) -> String {
    format!(r#"{{"ph":"M","name":"{what}_name","pid":{pid},"tid":{tid},"args":{{"name":{}}}}}"#, quoted(name))
}

fn slice((pid, tid): Place, title: &str, detail: &str, times: [Duration; 2]) -> String {
    let ([start, length], title, detail) =
        (times.map(|time| time.as_nanos() as f64 / 1e3), quoted(title), quoted(detail));
    format!(
        r#"{{"ph":"X","name":{title},"pid":{pid},"tid":{tid},"ts":{start},"dur":{length},"args":{{"what":{detail}}}}}"#
    )
}

impl State {
    fn write(&mut self, events: &[String]) {
        let Some(file) = self.file.as_mut().filter(|_| !events.is_empty()) else { return };
        let mut append = || -> io::Result<()> {
            file.seek(SeekFrom::End(-(END.len() as i64)))?;
            file.write_all(format!(",\n{}{END}", events.join(",\n")).as_bytes())
        };
        if let Err(error) = append() {
            warn(&format!("cannot go on writing the trace: {error}"));
            self.file = None;
        }
    }
}

impl Trace {
    /// Ties a device's clock to the host's, on a timeline that has no work yet.
    pub fn origin(&self, timeline: &Timeline) -> Option<Arc<Origin>> {
        let signal = timeline.queue.record_time().ok()?;
        signal.wait().ok().map(|()| Arc::new(Origin { signal, time: self.start.elapsed() }))
    }

    pub fn add_host_span(&self, title: &str, detail: &str, start: Instant) {
        static THREADS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        let times = [start.duration_since(self.start), start.elapsed()];
        self.state.lock().write(&[slice((HOST, THREAD.with(|thread| *thread)), title, detail, times)]);
    }

    pub fn add_device_span(
        &self,
        runtime: &Runtime,
        stream: usize,
        (title, detail): (&str, &str),
        signals: [Box<dyn Signal>; 2],
    ) {
        let Some(Some(origin)) = runtime.origin.get() else { return };
        let process = 100 * (runtime.specs.backend as usize + 1) + runtime.specs.index;
        let (mut state, place) = (self.state.lock(), (process, 1000 * process + stream));
        if !state.rows.contains_key(&place) {
            state.write(&[
                label("process", place, &runtime.specs.to_string()),
                label("thread", place, &format!("stream {stream}")),
            ]);
        }
        let row = state.rows.entry(place).or_insert_with(|| Row {
            origin: origin.clone(),
            open: VecDeque::new(),
            end: Duration::ZERO,
        });
        row.open.push_back(Span { title: title.into(), detail: detail.into(), signals });
        drop(state);
        self.collect();
    }

    /// Writes the spans that have ended.
    pub fn collect(&self) {
        let (mut state, mut events) = (self.state.lock(), Vec::new());
        for (&place, row) in &mut state.rows {
            while row.open.front().is_some_and(|span| span.signals[1].has_fired().unwrap_or(true))
                && let Some(Span { title, detail, signals: [start, end] }) = row.open.pop_front()
            {
                if start.has_fired().is_ok()
                    && end.has_fired().is_ok()
                    && let (Ok(since), Ok(length)) = (start.time_since(&*row.origin.signal), end.time_since(&*start))
                {
                    let start = row.end.max(row.origin.time + since);
                    row.end = start + length;
                    events.push(slice(place, &title, &detail, [start, length]));
                }
            }
        }
        state.write(&events);
    }
}
