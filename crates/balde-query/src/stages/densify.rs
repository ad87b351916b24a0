//! `$densify`: adds a document at each step of a range where there is none.
//!
//! A sort comes first. Each partition then only has to remember its next step, and the output
//! streams however wide a gap is.

use std::sync::Arc;

use balde_value::vector::Docs;
use balde_value::{Fields, Path, Str, Type, Value, Vector};

use crate::context::Reservation;
use crate::datetime::{Unit, Zone};
use crate::exec::{BATCH_ROWS, Input, Stream};
use crate::expr::vector_at;
use crate::group::Keys;
use crate::numbers::{Promoted, integer, promote};
use crate::parser::parse_path;
use crate::sort::{Sort, SortKeys};
use crate::stages::{Operator, Stage};
use crate::{Code, Collator, Direction, Options, Parser, Result, ensure, error, fail};

const MAX_GENERATED: usize = 500_000;

enum Bounds {
    /// From the least value of all partitions to the greatest.
    Full,
    /// From each partition's least value to its greatest.
    Partition,
    /// From the first value, and up to but without the second.
    Between(Value, Value),
}

enum Step {
    Number(Value),
    Time(Unit, i64),
}

struct Densify {
    field: Path,
    partition_by: Vec<Path>,
    step: Step,
    bounds: Bounds,
    collator: Collator,
}

impl Parser {
    pub(crate) fn densify(&mut self, argument: &Value) -> Result<Vec<Stage>> {
        let mut options = Options::of("$densify", argument, Code::FAILED_TO_PARSE)?;
        let field = parse_path(&options.required("field", Options::string)?)?;
        let names = options.array("partitionByFields")?.unwrap_or_default();
        let (step, bounds) = parse_range(Options::new(
            "the range of $densify",
            &options.required("range", Options::document)?,
        ))?;
        options.finish()?;
        let mut partition_by: Vec<Path> = Vec::new();
        for name in &names {
            let name = name.as_str().ok_or_else(|| {
                error!(Code::TYPE_MISMATCH, "partitionByFields takes strings, not {}", name.ty())
            })?;
            let path = parse_path(name)?;
            ensure!(
                !path.overlaps(&field),
                8993000,
                "$densify cannot partition by '{path}', which overlaps its field"
            );
            partition_by.push(path);
        }
        let has_partitions = !partition_by.is_empty();
        ensure!(
            has_partitions || !matches!(bounds, Bounds::Partition),
            5733408,
            "the bounds 'partition' need partitionByFields"
        );

        let leading = if let Bounds::Full = bounds { &[] } else { &partition_by[..] };
        let order = leading.iter().chain([&field]).map(|path| (path.clone(), Direction::Ascending));
        let keys = SortKeys { paths: order.collect(), collator: self.collator.clone() };
        let densify = Densify { field, partition_by, step, bounds, collator: self.collator.clone() };
        Ok(vec![Stage::Sort(Sort { keys, limit: None }), Stage::operator(densify)])
    }
}

fn parse_range(mut options: Options) -> Result<(Step, Bounds)> {
    let (size, bounds, unit) = (options.take("step"), options.take("bounds"), options.string("unit")?);
    options.finish()?;
    ensure!(
        !size.is_missing() && !bounds.is_missing(),
        Code::MISSING_FIELD,
        "the range of $densify needs 'step' and 'bounds'"
    );
    ensure!(
        size.is_number(),
        Code::TYPE_MISMATCH,
        "the step of $densify must be a number, not {}",
        size.ty()
    );
    ensure!(size > 0.into(), 5733401, "the step of $densify must be above zero, and is {size}");
    let bound_type = if unit.is_some() { Type::Date } else { size.ty() };
    let step = match unit {
        Some(unit) => Step::Time(
            Unit::parse(&unit)?,
            size.as_exact_i64()
                .ok_or_else(|| error!(6586400, "a step with a unit must be a whole number, not {size}"))?,
        ),
        None => Step::Number(size),
    };
    let bounds = match (bounds.as_str(), bounds.as_array()) {
        (Some("full"), _) => Bounds::Full,
        (Some("partition"), _) => Bounds::Partition,
        (_, Some([low, high])) => {
            ensure!(
                low.ty() == bound_type && high.ty() == bound_type,
                5876900,
                "with this step, both bounds must be of type {bound_type}"
            );
            ensure!(low <= high, 5733402, "the bounds of $densify must be in ascending order");
            Bounds::Between(low.clone(), high.clone())
        }
        _ => fail!(5733404, "the bounds of $densify are 'full', 'partition' or an array of two values"),
    };
    Ok((step, bounds))
}

impl Step {
    /// `value` in the type that it has after steps.
    fn widened(&self, value: &Value) -> Value {
        let Step::Number(size) = self else { return value.clone() };
        let zero = match *size {
            Value::Decimal(size) => (size * 0.into()).into(),
            Value::Double(_) => 0.0.into(),
            _ => Value::from_integer(size.ty(), 0),
        };
        Step::Number(zero)
            .after(value)
            .ok()
            .filter(|widened| widened == value)
            .unwrap_or_else(|| value.clone())
    }

    #[inline]
    fn after(&self, value: &Value) -> Result<Value> {
        match (self, value) {
            (&Step::Time(unit, amount), &Value::Date(ms)) => Zone::Utc.add(ms, unit, amount).map(Value::Date),
            (Step::Time(..), _) => {
                fail!(6053600, "with a unit, the field of $densify must hold dates, not {}", value.ty())
            }
            (Step::Number(size), _) => Ok(match promote(value, size) {
                Some(Promoted::Ints(a, b, ty)) => {
                    a.checked_add(b).map_or((a as f64 + b as f64).into(), |sum| integer(sum, ty))
                }
                Some(Promoted::Doubles(a, b)) => (a + b).into(),
                Some(Promoted::Decimals(a, b)) => (a + b).into(),
                None => fail!(
                    5733201,
                    "without a unit, the field of $densify must hold numbers, not {}",
                    value.ty()
                ),
            }),
        }
    }
}

impl Operator for Densify {
    fn name(&self) -> &'static str {
        "$densify"
    }

    fn open(self: Arc<Self>, input: Input) -> Result<Input> {
        let context = input.context().clone();
        let mut filler = Filler {
            keys: Keys::new(self.partition_by.len().max(1), &self.collator),
            reservation: Reservation::new(&context),
            densify: self,
            input,
            batch: None,
            partitions: Vec::new(),
            range: None,
            closed: 0,
            generated: 0,
        };
        if filler.densify.partition_by.is_empty() {
            filler.partitions.push(Partition::default());
        }
        Ok(Input::from_stream(Box::new(filler), &context))
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        let mut fields = wanted.clone();
        self.partition_by.iter().chain([&self.field]).for_each(|path| fields.add(path));
        fields
    }
}

#[derive(Default)]
struct Partition {
    key: Vec<Value>,
    /// The first step that has no document yet. Nothing until the partition has a value.
    next: Option<Value>,
}

/// A batch of input, and how far it has been passed on.
struct Batch {
    documents: Vector,
    values: Vec<Value>,
    partitions: Vec<u32>,
    row: usize,
}

/// A batch of output in the making.
#[derive(Default)]
struct Output {
    /// Each generated document's partition and value.
    generated: Vec<(usize, Value)>,
    /// For each document, whether it is generated.
    is_generated: Vec<bool>,
}

struct Filler {
    densify: Arc<Densify>,
    input: Input,
    batch: Option<Batch>,
    keys: Keys,
    partitions: Vec<Partition>,
    reservation: Reservation,
    /// For full bounds: the least and the greatest value so far.
    range: Option<(Value, Value)>,
    /// How many partitions have been filled to their end.
    closed: usize,
    generated: usize,
}

/// `documents` with `values` at `path`.
fn with_path(documents: Option<&Vector>, path: &[Str], values: Vector) -> Vector {
    let [name, rest @ ..] = path else { return values };
    let documents =
        if let Some(Vector::Docs(docs)) = documents { docs.clone() } else { Docs::new(values.len(), []) };
    Vector::Docs(documents.set(name, with_path(documents.get(name), rest, values)))
}

impl Filler {
    fn read(&mut self) -> Result<Option<Batch>> {
        let Some(documents) = self.input.next()? else { return Ok(None) };
        let Densify { field, partition_by, .. } = &*self.densify;
        let mut partitions = vec![0; documents.len()];
        if !partition_by.is_empty() {
            let parts: Vec<Vector> = partition_by.iter().map(|path| vector_at(&documents, path)).collect();
            let groups = self.keys.assign(&parts);
            groups.for_each_range(|group, rows| partitions[rows].fill(group as u32));
            let key_at = |row: u32| parts.iter().map(|part| part.get(row as usize)).collect();
            self.partitions
                .extend(groups.new_rows.iter().map(|&row| Partition { key: key_at(row), next: None }));
            // Each key is held twice.
            let fits =
                self.reservation.resize(2 * self.keys.size_bytes() + size_of_val(&self.partitions[..]));
            ensure!(
                fits,
                Code::EXCEEDED_MEMORY_LIMIT,
                "the partitions of $densify do not fit in the query's memory"
            );
        }
        // A path through an array leads to no value here.
        let values = field.iter().fold(documents.clone(), |values, name| values.field(name));
        Ok(Some(Batch { values: values.to_values().into_vec(), documents, partitions, row: 0 }))
    }

    /// Generates a partition's steps for as long as they are due. Returns false if the output filled up first.
    fn generate(
        &mut self,
        partition: usize,
        output: &mut Output,
        is_due: impl Fn(&Value) -> bool,
    ) -> Result<bool> {
        while let Some(next) = self.partitions[partition].next.as_mut().filter(|next| is_due(next)) {
            if output.generated.len() == BATCH_ROWS {
                return Ok(false);
            }
            self.generated += 1;
            ensure!(
                self.generated <= MAX_GENERATED,
                5897900,
                "$densify cannot generate more than {MAX_GENERATED} documents"
            );
            let after = self.densify.step.after(next)?;
            output.generated.push((partition, std::mem::replace(next, after)));
            output.is_generated.push(true);
        }
        Ok(true)
    }

    /// Fills the partitions before `end` to the upper bound. Returns false if the output filled up first.
    fn close(&mut self, end: usize, output: &mut Output) -> Result<bool> {
        let densify = self.densify.clone();
        while self.closed < end {
            let is_done = match (&densify.bounds, self.range.clone()) {
                (Bounds::Between(low, high), _) => {
                    if densify.partition_by.is_empty() {
                        self.partitions[0].next.get_or_insert_with(|| low.clone());
                    }
                    self.generate(self.closed, output, |next| next < high)?
                }
                (Bounds::Full, Some((_, greatest))) => {
                    self.generate(self.closed, output, |next| *next <= greatest)?
                }
                _ => true,
            };
            if !is_done {
                return Ok(false);
            }
            self.closed += 1;
        }
        Ok(true)
    }

    /// Generates what comes before a document. Returns false if the output filled up first.
    fn lead_up_to(
        &mut self,
        densify: &Densify,
        partition: usize,
        value: &Value,
        output: &mut Output,
    ) -> Result<bool> {
        if value.is_nullish() {
            return Ok(true);
        }
        let after = densify.step.after(value)?;
        let (start, end) = match &densify.bounds {
            Bounds::Between(low, high) => (low, value.min(high)),
            Bounds::Partition => (value, value),
            Bounds::Full => {
                let (least, greatest) =
                    self.range.get_or_insert_with(|| (densify.step.widened(value), value.clone()));
                *greatest = value.clone();
                (&*least, value)
            }
        };
        self.partitions[partition].next.get_or_insert_with(|| start.clone());
        if !self.generate(partition, output, |next| next < end)? {
            return Ok(false);
        }
        // The steps go on from the document, and so take on its type of number.
        if let Some(next) = self.partitions[partition].next.as_mut().filter(|next| *next == value) {
            *next = after;
        }
        Ok(true)
    }

    /// Puts the generated documents among those that were `passed` on.
    fn interleave(&self, passed: Vector, Output { generated, is_generated }: Output) -> Vector {
        if generated.is_empty() {
            return passed;
        }
        let Densify { field, partition_by, .. } = &*self.densify;
        let mut made = None;
        for (index, path) in partition_by.iter().enumerate() {
            let part = generated.iter().map(|(partition, _)| self.partitions[*partition].key[index].clone());
            made = Some(with_path(made.as_ref(), path, Vector::from_values(part.collect())));
        }
        let made = with_path(
            made.as_ref(),
            field,
            Vector::from_values(generated.into_iter().map(|(_, value)| value).collect()),
        );
        let mut next_rows = [0, passed.len() as u32];
        let order = is_generated.into_iter().map(|is_generated| {
            next_rows[usize::from(is_generated)] += 1;
            next_rows[usize::from(is_generated)] - 1
        });
        if passed.is_empty() {
            made
        } else {
            Vector::concat(&[passed, made]).take(&order.collect::<Vec<_>>())
        }
    }
}

impl Stream for Filler {
    fn next(&mut self) -> Result<Option<Vector>> {
        let (densify, mut output) = (self.densify.clone(), Output::default());
        let Some(mut batch) = self.batch.take().map_or_else(|| self.read(), |batch| Ok(Some(batch)))? else {
            self.close(self.partitions.len(), &mut output)?;
            return Ok(
                Some(self.interleave(Vector::missing(0), output)).filter(|documents| !documents.is_empty())
            );
        };
        let start = batch.row;
        while let Some(value) = batch.values.get(batch.row)
            && self.lead_up_to(&densify, batch.partitions[batch.row] as usize, value, &mut output)?
        {
            output.is_generated.push(false);
            batch.row += 1;
        }
        let passed = batch.documents.slice(start..batch.row);
        self.batch = Some(batch).filter(|batch| batch.row < batch.values.len());
        Ok(Some(self.interleave(passed, output)))
    }
}
