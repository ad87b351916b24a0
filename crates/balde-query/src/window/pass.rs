//! Computing one output: documents go in, wait for their results, and come out beside them.

use std::sync::Arc;

use balde_value::vector::{Bitmap, Docs};
use balde_value::{Str, Vector};

use super::Output;
use super::queue::Queue;
use super::rows::Rows;
use crate::context::Reservation;
use crate::exec::Stream;
use crate::expr::{Expr, Scope};
use crate::{Code, Context, Result, ensure};

/// Results are gathered until they cover a batch of documents, or are this large.
const GATHERED_BYTES: usize = 4 << 20;

/// Turns the rows of all partitions into one result each, in order.
pub trait Evaluator: Send {
    /// Takes in rows, or the news that there are no more. It is called only when
    /// [`Evaluator::next`] has nothing to give.
    fn push(&mut self, rows: Option<Rows>, context: &Context) -> Result<()>;

    /// Some of the results that are known by now.
    fn next(&mut self) -> Result<Option<Vector>>;

    /// The memory that it needs to go on, beyond the rows that were just pushed.
    fn size_bytes(&self) -> usize;
}

/// Documents on their way through the passes. Outputs are set only after the last, because each
/// reads the documents as they came.
pub struct Sheet {
    pub documents: Vector,
    pub starts: Bitmap,
    pub results: Vec<Vector>,
}

impl Sheet {
    /// As one vector, which can be sliced and spilled.
    pub fn pack(self) -> Vector {
        let columns = [self.documents, Vector::bools(&self.starts)].into_iter().chain(self.results);
        let fields: Vec<_> =
            columns.enumerate().map(|(index, column)| (column_name(index), column)).collect();
        Vector::Docs(Docs::new(self.starts.len(), fields))
    }

    pub fn unpack(packed: Vector) -> Sheet {
        let Vector::Docs(packed) = packed else { unreachable!("a sheet is packed as columns") };
        let column = |index: usize| packed.fields()[index].1.clone();
        Sheet {
            documents: column(0),
            starts: column(1).truthy(),
            results: (2..packed.fields().len()).map(column).collect(),
        }
    }
}

fn column_name(index: usize) -> Str {
    ecow::eco_format!("{index}")
}

pub struct Pass {
    /// Gone once it has ended.
    input: Option<Box<dyn Stream>>,
    argument: Expr,
    position: Option<Expr>,
    evaluator: Box<dyn Evaluator>,
    waiting: Queue,
    /// What was left of a sheet or of some results when the other ran out.
    spare_sheet: Option<Vector>,
    spare_results: Option<Vector>,
    reservation: Reservation,
    context: Arc<Context>,
}

/// The first `len` rows. Any others are put in `spare`.
fn split(rows: Vector, len: usize, spare: &mut Option<Vector>) -> Vector {
    *spare = (len < rows.len()).then(|| rows.slice(len..rows.len()));
    rows.slice(0..len.min(rows.len()))
}

impl Pass {
    pub fn new(output: &Output, input: Box<dyn Stream>, context: &Arc<Context>) -> Pass {
        Pass {
            input: Some(input),
            argument: output.argument.clone(),
            position: output.position.clone(),
            evaluator: (output.start)(context),
            waiting: Queue::new(context),
            spare_sheet: None,
            spare_results: None,
            reservation: Reservation::new(context),
            context: context.clone(),
        }
    }

    /// Moves one batch from the input to the evaluator. Returns false if the input had ended.
    fn read(&mut self) -> Result<bool> {
        let Some(input) = &mut self.input else { return Ok(false) };
        let Some(packed) = input.next()? else {
            self.input = None;
            return self.evaluator.push(None, &self.context).map(|()| true);
        };
        let Sheet { documents, starts, .. } = Sheet::unpack(packed.clone());
        let scope = Scope::new(&documents, &self.context);
        let positions =
            self.position.as_ref().map_or(Ok(Vector::missing(scope.len())), |expr| expr.evaluate(&scope))?;
        self.evaluator.push(
            Some(Rows { arguments: self.argument.evaluate(&scope)?, positions, starts }),
            &self.context,
        )?;

        let (bytes, share) = (self.evaluator.size_bytes(), self.context.share_bytes());
        ensure!(
            bytes <= share,
            Code::EXCEEDED_MEMORY_LIMIT,
            "the values in one window need more than the query's {} MB",
            share >> 20
        );
        self.reservation.resize(bytes);
        self.waiting.push(packed).map(|()| true)
    }

    fn next_sheet(&mut self) -> Result<Option<Vector>> {
        if let Some(sheet) = self.spare_sheet.take() {
            return Ok(Some(sheet));
        }
        loop {
            let sheet = self.waiting.pop()?;
            if sheet.is_some() || !self.read()? {
                return Ok(sheet);
            }
        }
    }

    fn next_results(&mut self) -> Result<Vector> {
        if let Some(results) = self.spare_results.take() {
            return Ok(results);
        }
        loop {
            self.context.check()?;
            match self.evaluator.next()? {
                Some(results) => return Ok(results),
                None => assert!(self.read()?, "each row has a result once the input has ended"),
            }
        }
    }
}

impl Stream for Pass {
    fn next(&mut self) -> Result<Option<Vector>> {
        let Some(packed) = self.next_sheet()? else { return Ok(None) };
        let (mut gathered, mut len, mut bytes) = (Vec::new(), 0, 0);
        while len < packed.len() && bytes < GATHERED_BYTES {
            let results = split(self.next_results()?, packed.len() - len, &mut self.spare_results);
            len += results.len();
            bytes += results.size_bytes();
            gathered.push(results);
        }
        let mut sheet = Sheet::unpack(split(packed, len, &mut self.spare_sheet));
        sheet.results.push(Vector::concat(&gathered));
        Ok(Some(sheet.pack()))
    }
}
