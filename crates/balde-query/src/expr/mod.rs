//! Aggregation expressions, evaluated a batch at a time.
//!
//! Most operators are a [`Function`] of values, and [`apply`] runs those once per constant, run
//! or dictionary entry, through a typed kernel, or row by row. The few that decide which of their
//! arguments to evaluate, or that bind variables, are a [`Form`].

mod apply;
mod budget;
mod operators;
mod parse;
mod path;
mod scope;
mod steps;

use std::sync::Arc;

use balde_value::vector::{Bitmap, Docs, Ints};
use balde_value::{Fields, Path, Str, Type, Value, Vector};

pub use self::apply::apply;
use self::budget::Budget;
pub use self::operators::compare::Comparison;
pub use self::path::{value_at, vector_at};
pub use self::scope::Scope;
use crate::{Code, Context, Result, SeriesFields};

pub type VariableId = u32;

#[derive(Clone)]
pub enum Expr {
    Const(Value),
    /// A path in the document. The empty path is the document itself.
    Field(Path),
    Variable(VariableId, Path),
    Object(Vec<(Str, Expr)>),
    Call(Arc<dyn Function>, Vec<Expr>),
    Form(Arc<dyn Form>, Vec<Expr>),
}

/// An operator whose result depends only on the values of its arguments.
pub trait Function: Send + Sync {
    /// The operator's meaning.
    fn call(&self, arguments: &[Value]) -> Result<Value>;

    /// [`Function::call`] for all rows at once. Each argument is a constant or a flat vector,
    /// and not all are constants. It declines if any row would fail or needs special care.
    fn kernel(&self, _arguments: &[Vector]) -> Option<Vector> {
        None
    }

    /// Whether the result never falls as the argument at `index`, a date, rises while the
    /// others stay as they are.
    fn rises_with(&self, _index: usize) -> bool {
        false
    }

    /// Whether the arguments after a null are not evaluated, and so cannot fail.
    fn stops_at_null(&self) -> bool {
        false
    }

    /// Whether the result is an array of the arguments, with null for any that is missing.
    fn lists_arguments(&self) -> bool {
        false
    }

    /// The comparison of two arguments that this is, so that a filter can prune by it.
    fn as_comparison(&self) -> Option<Comparison> {
        None
    }
}

impl<F: Fn(&[Value]) -> Result<Value> + Send + Sync> Function for F {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        self(arguments)
    }
}

/// An operator that evaluates its own arguments.
pub trait Form: Send + Sync {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector>;

    /// Whether equal arguments can give different results.
    fn is_random(&self) -> bool {
        false
    }

    /// Whether this is true exactly when all arguments are (`Some(true)`), or any is.
    fn as_connective(&self) -> Option<bool> {
        None
    }

    /// The collation, if this gives the sort key of its one argument.
    fn as_collator(&self) -> Option<&crate::Collator> {
        None
    }
}

/// How a value varies over the rows of a time series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variation {
    Constant,
    /// All rows of a series have one value.
    BySeries,
    /// It never falls as time rises.
    WithTime,
    Freely,
}

impl Expr {
    pub fn call(function: impl Function + 'static, arguments: Vec<Expr>) -> Expr {
        Expr::Call(Arc::new(function), arguments)
    }

    pub fn form(form: impl Form + 'static, arguments: Vec<Expr>) -> Expr {
        Expr::Form(Arc::new(form), arguments)
    }

    pub fn as_const(&self) -> Option<&Value> {
        if let Expr::Const(value) = self { Some(value) } else { None }
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Vector> {
        match scope.for_pieces() {
            Some((inner, limit_bytes)) => self.evaluate_in_pieces(&inner, limit_bytes),
            None => self.evaluate_at_once(scope),
        }
    }

    pub fn evaluate_all(exprs: &[Expr], scope: &Scope) -> Result<Vec<Vector>> {
        exprs.iter().map(|expr| expr.evaluate(scope)).collect()
    }

    /// All rows at once if possible, and fewer at a time if what they make on the way is too large.
    fn evaluate_in_pieces(&self, scope: &Scope, limit_bytes: usize) -> Result<Vector> {
        const SHRINK_FACTOR: usize = 8;
        let is_too_large = |result: &Result<Vector>, rows: usize| {
            rows > 1 && result.as_ref().is_err_and(|error| error.code == Code::EXCEEDED_MEMORY_LIMIT)
        };
        let whole = self.evaluate_at_once(scope);
        if !is_too_large(&whole, scope.len()) {
            return whole;
        }
        let rows: Vec<u32> = (0..scope.len() as u32).collect();
        let (mut results, mut budget) = (Vec::new(), Budget::new(scope.context, limit_bytes));
        let mut step = rows.len().div_ceil(SHRINK_FACTOR);
        while results.len() < rows.len() {
            let piece = &rows[results.len()..rows.len().min(results.len() + step)];
            let result = self.evaluate_at_once(&scope.take(piece));
            if is_too_large(&result, piece.len()) {
                step = piece.len().div_ceil(SHRINK_FACTOR);
                continue;
            }
            let values = result?.to_values().into_vec();
            values.iter().try_for_each(|value| budget.spend(value))?;
            results.extend(values);
        }
        Ok(Vector::from_values(results))
    }

    fn evaluate_at_once(&self, scope: &Scope) -> Result<Vector> {
        match self {
            _ if scope.len() == 0 => Ok(Vector::missing(0)),
            Expr::Const(value) => Ok(Vector::Const(value.clone(), scope.len())),
            Expr::Field(path) => Ok(scope.field(path)),
            Expr::Variable(id, path) => Ok(scope.variable(*id, path)),
            Expr::Object(fields) => {
                let fields = fields.iter().map(|(name, expr)| Ok((name.clone(), expr.evaluate(scope)?)));
                let objects = Vector::Docs(Docs::new(scope.len(), fields.collect::<Result<Vec<_>>>()?));
                Budget::for_operator(scope.context).spend_vector(&objects).map(|()| objects)
            }
            Expr::Call(function, arguments) if function.stops_at_null() => {
                apply(&**function, &evaluate_until_null(arguments, scope)?, scope.len(), scope.context)
            }
            Expr::Call(function, arguments) => {
                apply(&**function, &Expr::evaluate_all(arguments, scope)?, scope.len(), scope.context)
            }
            Expr::Form(form, arguments) => form.evaluate(arguments, scope),
        }
    }

    /// The value on an empty document.
    pub fn evaluate_alone(&self, context: &Context) -> Result<Value> {
        Ok(self.evaluate(&Scope::new(&Vector::Docs(Docs::new(1, [])), context))?.get(0))
    }

    fn children(&self) -> impl Iterator<Item = &Expr> {
        let (fields, arguments) = match self {
            Expr::Object(fields) => (&fields[..], &[][..]),
            Expr::Call(_, arguments) | Expr::Form(_, arguments) => (&[][..], &arguments[..]),
            _ => Default::default(),
        };
        fields.iter().map(|(_, expr)| expr).chain(arguments)
    }

    /// Whether this or any expression in it passes `test`.
    pub fn any(&self, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        test(self) || self.children().any(|child| child.any(test))
    }

    pub fn reads_variable(&self, id: VariableId) -> bool {
        self.any(&mut |expr| matches!(expr, Expr::Variable(read, _) if *read == id))
    }

    pub fn is_random(&self) -> bool {
        self.any(&mut |expr| matches!(expr, Expr::Form(form, _) if form.is_random()))
    }

    pub fn add_fields(&self, fields: &mut Fields) {
        match self {
            Expr::Field(path) => fields.add(path),
            _ => self.children().for_each(|child| child.add_fields(fields)),
        }
    }

    /// The parts of the document that the expression reads.
    pub fn fields(&self) -> Fields {
        let mut fields = Fields::NONE;
        self.add_fields(&mut fields);
        fields
    }

    /// The expression with each path in the document replaced, if `origin` can replace them all.
    pub fn substitute(&self, origin: &impl Fn(&Path) -> Option<Expr>) -> Option<Expr> {
        let all = |arguments: &[Expr]| {
            arguments.iter().map(|expr| expr.substitute(origin)).collect::<Option<Vec<_>>>()
        };
        Some(match self {
            Expr::Const(_) | Expr::Variable(..) => self.clone(),
            Expr::Field(path) => origin(path)?,
            Expr::Object(fields) => {
                let fields = fields.iter().map(|(name, expr)| Some((name.clone(), expr.substitute(origin)?)));
                Expr::Object(fields.collect::<Option<_>>()?)
            }
            Expr::Call(function, arguments) => Expr::Call(function.clone(), all(arguments)?),
            Expr::Form(form, arguments) => Expr::Form(form.clone(), all(arguments)?),
        })
    }

    /// An expression for `path` within this one's value, where that is simple to say.
    pub fn descend(&self, path: &[Str]) -> Option<Expr> {
        match (self, path) {
            (_, []) => Some(self.clone()),
            (Expr::Const(value), _) => Some(Expr::Const(value_at(value, path))),
            (Expr::Field(start), _) => Some(Expr::Field(start.iter().chain(path).cloned().collect())),
            (Expr::Object(fields), [name, rest @ ..]) => {
                fields.iter().find(|(field, _)| field == name)?.1.descend(rest)
            }
            _ => None,
        }
    }

    pub fn is_time(&self, series: &SeriesFields) -> bool {
        matches!(self, Expr::Field(path) if path[..] == [series.time.clone()])
    }

    pub fn variation(&self, series: &SeriesFields) -> Variation {
        let fields = self.fields();
        match self {
            _ if self.is_random() => Variation::Freely,
            _ if fields.is_empty() => Variation::Constant,
            _ if series.meta.as_ref().is_some_and(|meta| fields.is_within(meta)) => Variation::BySeries,
            _ if self.is_time(series) => Variation::WithTime,
            Expr::Call(function, arguments) => {
                let mut varying =
                    arguments.iter().enumerate().filter(|(_, argument)| argument.as_const().is_none());
                match (varying.next(), varying.next()) {
                    (Some((index, argument)), None) if function.rises_with(index) => {
                        argument.variation(series)
                    }
                    _ => Variation::Freely,
                }
            }
            _ => Variation::Freely,
        }
    }
}

/// Each of `exprs`. One that fails is tried again without the rows where an earlier one is null.
fn evaluate_until_null(exprs: &[Expr], scope: &Scope) -> Result<Vec<Vector>> {
    let mut results: Vec<Vector> = Vec::with_capacity(exprs.len());
    for expr in exprs {
        let values = expr.evaluate(scope).or_else(|error| {
            let mut stopped = Bitmap::zeros(scope.len());
            results.iter().for_each(|earlier| stopped |= &earlier.has_type(&Type::is_nullish));
            if !stopped.any() {
                return Err(error);
            }
            scope.context.check()?;
            let (others, gaps) = (!stopped.clone(), Vector::missing(stopped.count()));
            let values = expr.evaluate(&scope.filter(&others))?;
            Ok(Vector::union([(others, values), (stopped, gaps)]))
        });
        results.push(values?);
    }
    Ok(results)
}

/// The dates that are a kernel's first argument, if all its other arguments are constants.
fn varying_dates(arguments: &[Vector]) -> Option<&Ints> {
    match arguments {
        [Vector::Ints(dates), rest @ ..]
            if rest.iter().all(|argument| matches!(argument, Vector::Const(..))) =>
        {
            Some(dates).filter(|dates| dates.ty == Type::Date)
        }
        _ => None,
    }
}
