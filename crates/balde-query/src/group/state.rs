//! The groups that one thread has seen, in memory and on disk.
//!
//! Past its share of memory, a state is split by the hash of its keys into files and starts
//! again. At the end each file's groups are merged alone, and split further if they must be.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use balde_value::vector::{Docs, Summary};
use balde_value::{Str, Value, Vector};

use super::accumulator::Accumulator;
use super::keys::{Groups, Keys};
use super::{Group, STATES};
use crate::context::Reservation;
use crate::exec::{self, BATCH_ROWS, Sink, SpillWriter, Stream};
use crate::expr::{Expr, Scope};
use crate::{Code, Context, Piece, Result, ensure};

const PARTITIONS: usize = 16;
/// Splitting cannot shrink a single group, so it has to end somewhere.
const MAX_SPLITS: u64 = 6;

pub struct State {
    group: Arc<Group>,
    context: Arc<Context>,
    keys: Keys,
    accumulators: Vec<Box<dyn Accumulator>>,
    reservation: Reservation,
    /// Sets of one file per partition, in the order of their rows.
    spilled: Vec<Vec<SpillWriter>>,
    /// How many times these groups have been split already.
    splits: u64,
}

fn column_name(index: usize) -> Str {
    ecow::eco_format!("{index}")
}

impl State {
    pub fn new(group: &Arc<Group>, context: &Arc<Context>) -> State {
        State {
            keys: Keys::new(group.key_parts.len(), &group.collator),
            accumulators: group.outputs.iter().map(|output| output.aggregate.start(context)).collect(),
            reservation: Reservation::new(context),
            group: group.clone(),
            context: context.clone(),
            spilled: Vec::new(),
            splits: 0,
        }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn key_part(&mut self, index: usize) -> Vector {
        self.keys.part(index)
    }

    fn evaluate_key(parts: &[Expr], scope: &Scope) -> Result<Vec<Vector>> {
        // A key of one part is null where it is missing. Of several, that part is left out.
        parts
            .iter()
            .map(|part| {
                part.evaluate(scope).map(|values| if parts.len() == 1 { values.or_null() } else { values })
            })
            .collect()
    }

    /// Finds each row's group, and tells the accumulators the `n` of each new one.
    fn assign(&mut self, parts: &[Vector]) -> Result<Groups> {
        let groups = self.keys.assign(parts);
        for (accumulator, output) in self.accumulators.iter_mut().zip(&self.group.outputs) {
            if let Some(n) = output.aggregate.n().filter(|_| !groups.new_rows.is_empty()) {
                let keys = self.group.key_from(parts.to_vec());
                accumulator.begin(&n.evaluate(&Scope::new(&keys, &self.context).take(&groups.new_rows))?)?;
            }
        }
        Ok(groups)
    }

    /// Empties the groups in memory into columns: the key's parts, then each accumulator's states.
    fn take_columns(&mut self) -> Vec<Vector> {
        let fresh = State::new(&self.group, &self.context);
        let mut keys = std::mem::replace(&mut self.keys, fresh.keys);
        let accumulators = std::mem::replace(&mut self.accumulators, fresh.accumulators);
        let parts: Vec<Vector> = (0..self.group.key_parts.len()).map(|index| keys.part(index)).collect();
        parts.into_iter().chain(accumulators.into_iter().map(Accumulator::into_states)).collect()
    }

    fn merge_columns(&mut self, columns: &[Vector]) -> Result<()> {
        let (parts, states) = columns.split_at(self.group.key_parts.len());
        let groups = self.assign(parts)?;
        self.accumulators
            .iter_mut()
            .zip(states)
            .try_for_each(|(accumulator, states)| accumulator.merge(&groups, states))?;
        self.fit_in_memory()
    }

    fn fit_in_memory(&mut self) -> Result<()> {
        let bytes =
            self.keys.size_bytes() + self.accumulators.iter().map(|state| state.size_bytes()).sum::<usize>();
        if self.reservation.resize(bytes) || self.keys.count() == 1 && bytes <= self.context.share_bytes() {
            return Ok(());
        }
        let share = self.context.share_bytes() >> 20;
        ensure!(
            self.splits < MAX_SPLITS,
            Code::EXCEEDED_MEMORY_LIMIT,
            "one group needs more than the query's {share} MB"
        );
        self.spill()
    }

    fn spill(&mut self) -> Result<()> {
        let len = self.keys.count();
        if len == 0 {
            return Ok(());
        }
        if self.spilled.is_empty() {
            self.spilled
                .push((0..PARTITIONS).map(|_| SpillWriter::new(&self.context)).collect::<Result<_>>()?);
        }
        let columns = self.take_columns();
        let hasher = foldhash::quality::FixedState::with_seed(self.splits);
        let mut rows_of_partitions = vec![Vec::new(); PARTITIONS];
        for row in 0..len {
            if row % BATCH_ROWS == 0 {
                self.context.check()?;
            }
            let key: Vec<Value> = columns[..self.group.key_parts.len()]
                .iter()
                .map(|part| self.group.collator.key(&part.get(row)).into_owned())
                .collect();
            rows_of_partitions[hasher.hash_one(key) as usize % PARTITIONS].push(row as u32);
        }
        let fields: Vec<_> =
            columns.into_iter().enumerate().map(|(index, values)| (column_name(index), values)).collect();
        let all = Vector::Docs(Docs::new(len, fields));
        for (file, rows) in self.spilled.last_mut().into_iter().flatten().zip(rows_of_partitions) {
            self.context.check()?;
            file.write(&all.take(&rows))?;
        }
        self.reservation.resize(0);
        Ok(())
    }

    /// Takes in a state whose rows came after all of this one's.
    pub fn merge(&mut self, mut later: State) -> Result<()> {
        if self.keys.count() == 0 && self.spilled.is_empty() {
            *self = later;
            return Ok(());
        }
        if !later.spilled.is_empty() {
            self.spill()?;
            self.spilled.append(&mut later.spilled);
        }
        if later.keys.count() == 0 {
            return Ok(());
        }
        let columns = later.take_columns();
        drop(later);
        let len = columns[0].len();
        (0..len).step_by(BATCH_ROWS).try_for_each(|start| {
            self.context.check()?;
            let rows = start..len.min(start + BATCH_ROWS);
            self.merge_columns(&columns.iter().map(|column| column.slice(rows.clone())).collect::<Vec<_>>())
        })
    }

    pub fn finish(mut self) -> Result<Box<dyn Stream>> {
        if self.spilled.is_empty() {
            return self.finish_in_memory();
        }
        self.spill()?;
        let State { group, context, spilled, splits, .. } = self;
        let mut sets: Vec<_> = spilled.into_iter().map(Vec::into_iter).collect();
        Ok(Box::new(exec::flatten(move || {
            let Some(files) = sets.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            let mut state = State { splits: splits + 1, ..State::new(&group, &context) };
            for file in files {
                let mut reader = file.finish();
                while let Some(batch) = reader.next()? {
                    context.check()?;
                    let names = (0..group.key_parts.len() + group.outputs.len()).map(column_name);
                    state.merge_columns(&names.map(|name| batch.field(&name)).collect::<Vec<_>>())?;
                }
            }
            state.finish().map(Some)
        })))
    }

    fn finish_in_memory(self) -> Result<Box<dyn Stream>> {
        let State { group, mut keys, accumulators, reservation, .. } = self;
        let len = keys.count();
        let key = group.key_from((0..group.key_parts.len()).map(|index| keys.part(index)).collect());
        let names = group.outputs.iter().map(|output| output.name.clone());
        let mut fields = vec![("_id".into(), key)];
        if group.gives_states {
            let states: Vec<_> = names.zip(accumulators.into_iter().map(Accumulator::into_states)).collect();
            fields.push((STATES.into(), Vector::Docs(Docs::new(len, states))));
        } else {
            for (name, accumulator) in names.zip(accumulators) {
                fields.push((name, accumulator.finish()?));
            }
        }
        Ok(exec::ready(exec::in_batches(Vector::Docs(Docs::new(len, fields)), None), reservation))
    }
}

impl Sink for State {
    fn push(&mut self, documents: Vector) -> Result<()> {
        if self.group.takes_states {
            let (mut columns, states) =
                (self.group.parts_of(documents.field("_id")), documents.field(STATES));
            columns.extend(self.group.outputs.iter().map(|output| states.field(&output.name)));
            return self.merge_columns(&columns);
        }
        let context = self.context.clone();
        let scope = Scope::new(&documents, &context);
        let groups = self.assign(&State::evaluate_key(&self.group.key_parts, &scope)?)?;
        for (accumulator, output) in self.accumulators.iter_mut().zip(&self.group.outputs) {
            accumulator.update(&groups, &output.argument, &scope)?;
        }
        self.fit_in_memory()
    }

    fn push_unread(&mut self, piece: &dyn Piece) -> Result<bool> {
        let Some(plan) = &self.group.from_statistics else { return Ok(false) };
        let Some(outline) = piece.outline(plan.needs_one_series)? else { return Ok(false) };
        let corners = State::evaluate_key(&plan.key_parts, &Scope::new(&outline.corners, &self.context))?;
        if corners.iter().any(|part| part.get(0) != part.get(1)) {
            return Ok(false);
        }
        let mut columns: Vec<Vector> = corners.iter().map(|part| part.slice(0..1)).collect();
        for (output, argument) in self.group.outputs.iter().zip(&plan.arguments) {
            let summary = match argument {
                Expr::Field(path) => piece.summary(path)?,
                _ => argument.as_const().map(|value| Summary::constant(value, outline.rows)),
            };
            let Some(state) = summary.and_then(|summary| output.aggregate.state_from(&summary)) else {
                return Ok(false);
            };
            columns.push(state);
        }
        self.context.counts.blocks_from_statistics.fetch_add(1, Relaxed);
        self.context.check()?;
        self.merge_columns(&columns).map(|()| true)
    }
}
