//! A merged kernel: the loop over its table, and a case for each kind of step.

use super::scalar::memory_type;
use super::{Dialect, Text, Writer, emit, operations, word};
use crate::ir::merged::{Merged, board, head, run, step};
use crate::ir::{Kernel, Level, Nest, header};

const TASKS_HEADER: &str = include_str!("../../device-kernels/tasks.h");
const TEAM_FOLD: &str = include_str!("../../device-kernels/team_fold.h");

/// The source of a merged kernel. Its parameters are the buffers, the board, a page of fault records, and the table.
pub(crate) fn generate_merged(merged: &Merged, dialect: &Dialect) -> String {
    let kinds: Vec<Kernel> = merged.kinds.iter().map(Kernel::expanded).collect();
    let has_checks = kinds.iter().any(|kind| kind.checks > 0);
    let mut text = dialect.begin(32, &operations(kinds.iter().flat_map(|kind| &kind.insts)), has_checks);
    text.lines.extend(merged.can_wait.then_some(TASKS_HEADER));
    let mut folds = Vec::new();
    for kind in &kinds {
        text = Writer::new(kind, dialect, text).written(|writer| writer.folds(&mut folds));
    }
    folds.iter().filter(|_| merged.items > 1).for_each(|name| text.line(&TEAM_FOLD.replace("NAME", name)));
    begin(&mut text, merged, has_checks);
    for (number, (kind, original)) in kinds.iter().zip(&merged.kinds).enumerate() {
        emit!(text, "// {}", original.name());
        emit!(text, "case {number}: {{");
        text = Writer::new(kind, dialect, text).written(|writer| writer.step(original, merged.items));
        emit!(text, "at += {};", original.cells());
        text.line("break;");
        text.line("}");
    }
    end(&mut text, merged);
    text.lines
}

/// A group of one needs no barriers, which spares a compiler for CPUs much work.
fn barrier(text: &mut Text, items: usize) {
    if items > 1 {
        text.line("FULL_BARRIER;");
    }
}

/// All up to the first case. A task does the steps from `at` to `end`, and is number `share` of the `shares` that do so.
fn begin(text: &mut Text, merged: &Merged, has_checks: bool) {
    let Merged { items, capacity, .. } = *merged;
    emit!(text, "typedef struct {{ u32 cell[{}]; }} Table;", capacity.cells);
    text.line("typedef GLOBAL u8 *Address;\n");
    emit!(text, "CROWDED_KERNEL({items}, 1) {}(", merged.name());
    for first in (0..capacity.buffers).step_by(8) {
        let names = (first..capacity.buffers.min(first + 8)).map(|buffer| format!(" GLOBAL u8 *b{buffer},"));
        emit!(text, "   {}", names.collect::<String>());
    }
    let table = if merged.has_copied_table { "" } else { ", const Table table" };
    emit!(text, "    GLOBAL u32 *board, GLOBAL {} *records{table}) {{", if has_checks { "Fault" } else { "u8" });
    if merged.has_copied_table {
        emit!(text, "#define table (*(GLOBAL const Table *)(board + {}))", board::TABLE / 4);
    }
    emit!(text, "LOCAL Address buffers[{}];", capacity.buffers);
    text.line("LOCAL u32 own[2];");
    if let bytes @ 1.. = merged.kinds.iter().map(Kernel::partial_bytes).max().filter(|_| items > 1).unwrap_or(0) {
        emit!(text, "LOCAL u64x2 teams[{}];", (items * bytes).div_ceil(16));
    }
    emit!(text, "const count item = ITEM, tasks = table.cell[{}];", head::TASKS);
    text.line("if (item == 0) {");
    for first in (0..capacity.buffers).step_by(8) {
        let buffers = (first..capacity.buffers.min(first + 8)).map(|buffer| format!("buffers[{buffer}] = b{buffer};"));
        text.line(&buffers.collect::<Vec<_>>().join(" "));
    }
    emit!(text, "if (GROUP == 0) board[{}] = table.cell[{}];", board::SERIAL / 4, head::SERIAL);
    text.line("}");
    emit!(text, "u32 run = {}, first_task = 0, task = GROUP;", head::LEN);
    if merged.can_wait {
        text.line("const u32 last = tasks + GROUP_COUNT(0) - 1;");
        text.line("if (item == 0 && tasks != 0) task = draw_task(board, last);");
    }
    text.line(if merged.can_wait { "for (;;) {" } else { "{" });
    text.line("if (item == 0) {");
    if merged.can_wait {
        text.line("if (tasks != 0 && task >= tasks) {");
        text.line("if (task == last) clear_tasks(board, tasks);");
        text.line("own[0] = 0;");
    }
    text.line(if merged.can_wait { "} else {" } else { "{" });
    emit!(text, "while (task - first_task >= table.cell[run + {}]) {{", run::TASKS);
    emit!(text, "first_task += table.cell[run + {}];", run::TASKS);
    emit!(text, "run = table.cell[run + {}];", run::END);
    text.line("}");
    text.line("own[0] = run, own[1] = task - first_task;");
    if merged.can_wait {
        emit!(text, "await_tasks(board, table.cell[run + {}]);", run::AWAITED);
    }
    text.line("}");
    text.line("}");
    barrier(text, items);
    text.line("const u32 start = own[0], share = own[1];");
    if merged.can_wait {
        text.line("if (start == 0) return;");
    }
    emit!(text, "const u32 end = table.cell[start + {}], shares = table.cell[start + {}];", run::END, run::TASKS);
    emit!(text, "for (u32 at = start + {}; at < end;) {{", run::LEN);
    emit!(text, "switch (table.cell[at] & {}) {{", (1 << step::TEAM) - 1);
}

fn end(text: &mut Text, merged: &Merged) {
    text.line("}");
    barrier(text, merged.items);
    text.line("}");
    if merged.can_wait {
        text.line("if (tasks == 0) return;");
        text.line("if (item == 0) task = draw_task(board, last), end_task(board);");
    }
    text.line("}");
    text.line("}");
}

impl Writer<'_> {
    /// One step of a kind, whose `original` has not been expanded.
    fn step(&mut self, original: &Kernel, items: usize) {
        let (mut words, mut cell) = (vec!["0".to_owned(); original.words], original.leading_cells());
        for field in original.fields() {
            let high = if field.is_wide { format!(" | (u64)table.cell[at + {}] << 32", cell + 1) } else { "".into() };
            words[field.word] = format!("table.cell[at + {cell}]{high}");
            cell += 1 + usize::from(field.is_wide);
        }
        emit!(self, "const struct {{ u64 word[{}]; }} args = {{{{{}}}}};", words.len(), words.join(", "));
        for (number, buffer) in original.buffers.iter().enumerate() {
            let element = format!("GLOBAL {}{}", if buffer.written { "" } else { "const " }, memory_type(buffer.dtype));
            let place = format!("table.cell[at + {}] >> {} & 255", 1 + number / 4, number % 4 * 8);
            emit!(self, "{element} *buffer{number} = ({element} *)IN_GLOBAL(buffers[{place}]);");
        }
        if original.nest == Nest::Map { self.map_step(items) } else { self.reduction_step(items) }
    }

    fn map_step(&mut self, items: usize) {
        let (scope, points) = (self.scope(Level::Output), word(header::KEPT));
        self.line("#pragma unroll 1");
        emit!(self, "for (count next = share * {items} + item; next < {points}; next += shares * {items}) {{");
        self.section(Level::Launch, 0);
        self.locate(scope, 0..self.kernel.rank, "next", &points);
        self.windows(scope);
        self.section(Level::Output, 0);
        self.stores(Level::Output);
        self.line("}");
    }

    /// As a reduction that is relaunched, but the size of a team is an argument, and a group may take several turns.
    fn reduction_step(&mut self, items: usize) {
        let (kernel, bits) = (self.kernel, items.ilog2());
        let [kept, reduced, splits, share] = [header::KEPT, header::REDUCED, header::SPLITS, header::SHARE].map(word);
        emit!(self, "const count team_bits = table.cell[at] >> {} & 31, slot_bits = {bits} - team_bits;", step::TEAM);
        self.line("const count team = 1u << team_bits, slots = 1u << slot_bits;");
        self.line(match kernel.nest {
            Nest::Rows => "const count slot = item >> team_bits, member = item & (team - 1), spacing = 1;",
            _ => "const count slot = item & (slots - 1), member = item >> slot_bits, spacing = slots;",
        });
        emit!(self, "const bool finishing = (table.cell[at] & {}) != 0;", 1 << step::FINISHING);
        emit!(self, "const bool is_repeated = (table.cell[at] & {}) != 0;", 1 << step::REPEATED);
        self.line("const count first_turn = is_repeated ? 0 : share;");
        emit!(self, "const count blocks = ({kept} + slots - 1) >> slot_bits, splits = finishing ? 1 : {splits};");
        let place = format!("(table.cell[at] >> {} & 1) * {}", step::SCRATCH, board::SCRATCH_BYTES);
        emit!(self, "GLOBAL u8 *scratch = (GLOBAL u8 *)board + {} + {place};", board::SCRATCH);
        self.line("#pragma unroll 1");
        self.line("for (count turn = first_turn; turn < blocks * splits; turn += is_repeated ? 1 : shares) {");
        self.line("count part = 0;");
        self.line("if (splits > 1) part = turn / blocks;");
        self.line("const count output = ((turn - part * blocks) << slot_bits) + slot;");
        self.section(Level::Launch, 0);
        self.locate(self.scope(Level::Output), 0..kernel.kept, "output", &kept);
        self.section(Level::Output, 0);
        self.declare_partials();
        emit!(self, "const count from = part * {share};");
        emit!(
            self,
            "const count to = finishing || !mask[0] ? 0 : {reduced} - from < {share} ? {reduced} : from + {share};"
        );
        self.walk_points("from", "to");
        self.fold_parts("finishing", 1);
        if items > 1 {
            self.fold_any_team(items);
        }
        self.line("if (member == 0 && mask[0] != 0) {");
        self.line("if (splits > 1) {");
        self.for_each_partial("part", |_, value, stored| format!("{stored} = partial{value}[l];"));
        self.line("} else {");
        self.publish(1);
        self.stores(Level::Output);
        self.line("}");
        self.line("}");
        self.line("}");
    }

    /// Folds the partial results of a team of any size into those of its first member.
    fn fold_any_team(&mut self, items: usize) {
        let mut reductions = Vec::from_iter(self.kernel.reductions());
        // The widest come first, so that each is aligned.
        reductions.sort_by_key(|&(_, reducer, dtype)| std::cmp::Reverse(reducer.partial_size(dtype)));
        self.line("if (team > 1) {");
        self.line("if (turn != first_turn) BARRIER;");
        let mut first_byte = 0;
        for (value, reducer, dtype) in reductions {
            let name = self.fold_name(value);
            let places = format!("(LOCAL_POINTER partial_{name} *)((LOCAL_POINTER u8 *)teams + {first_byte}) + item");
            emit!(self, "partial{value}[0] = fold_team_{name}(partial{value}[0], {places}, member, team, spacing);");
            first_byte += items * reducer.partial_size(dtype);
        }
        self.line("}");
    }
}
