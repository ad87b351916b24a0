//! Parsing `$setWindowFields` into the stages that run it.

use balde_value::{Decimal, Document, Path, Str, Type, Value, doc};

use super::bounds::{Bound, Bounds, parse_int32, parse_unit};
use super::frames::Framing;
use super::functions::covariance::Covariance;
use super::functions::deviation::MovingDeviation;
use super::functions::ends::End;
use super::functions::extreme::{MovingExtreme, Scaler};
use super::functions::lists::{EndN, OfItems, Ordered, Push};
use super::functions::slope::{Derivative, LinearFill};
use super::functions::total::{Integral, MovingTotal};
use super::rows::VALUE_FIELD;
use super::running::{CarryForward, ExponentialMean, Rank, Running, Scan};
use super::sliding::{Sliding, WindowFunction};
use super::whole::Whole;
use super::{Output, WindowFields};
use crate::datetime::Unit;
use crate::expr::Expr;
use crate::group::{Deviation, parse_n};
use crate::parser::parse_path;
use crate::projection::{HiddenKey, Projection};
use crate::sort::{Sort, SortKeys};
use crate::stages::Stage;
use crate::{Code, Direction, Options, Parser, Result, ensure, error, fail};

/// Holds a computed partition key while the documents are sorted by it.
const COMPUTED_KEY: HiddenKey = HiddenKey("$setWindowFields.partition");

/// Each output is a pass that pulls from the one before, so their number is a depth of calls.
const MAX_OUTPUTS: usize = 1000;

const INVALID: Code = Code::FAILED_TO_PARSE;

/// One output as it was written.
struct Call<'a> {
    name: &'a str,
    argument: &'a Value,
    window: Option<Bounds>,
    sort: Option<&'a SortKeys>,
}

impl Call<'_> {
    fn bounds(&self) -> Bounds {
        self.window.unwrap_or(Bounds::WHOLE)
    }

    fn refuse_window(&self, code: impl Into<Code>) -> Result<()> {
        ensure!(self.window.is_none(), code, "{} does not take a window", self.name);
        Ok(())
    }

    fn require_sort(&self) -> Result<()> {
        ensure!(self.sort.is_some(), INVALID, "{} needs a sortBy", self.name);
        Ok(())
    }

    fn only_sort_key(&self, code: impl Into<Code>) -> Result<&(Path, Direction)> {
        match self.sort.map(|keys| &keys.paths[..]) {
            Some([key]) => Ok(key),
            _ => fail!(code, "{} needs a sortBy of exactly one field here", self.name),
        }
    }

    fn position(&self, code: impl Into<Code>) -> Result<Option<Expr>> {
        Ok(Some(Expr::Field(self.only_sort_key(code)?.0.clone())))
    }

    /// The function's named arguments, of which the first is required.
    fn named<const N: usize>(&self, names: [&str; N], code: Code) -> Result<[Value; N]> {
        let mut options = Options::of(self.name, self.argument, code)?;
        let values = names.map(|name| options.take(name));
        options.finish_with(INVALID)?;
        ensure!(!values[0].is_missing(), INVALID, "{} needs '{}'", self.name, names[0]);
        Ok(values)
    }

    /// `function` over the window that was asked for.
    fn sliding(
        &self,
        argument: Expr,
        function: impl WindowFunction + Clone + Sync + 'static,
    ) -> Result<Output> {
        let bounds = self.bounds();
        let mut output = Output::sliding(argument, function, Framing::Bounds(bounds));
        if bounds.axis.is_some() {
            output.position = self.position(5339902)?;
            let is_ascending = self.only_sort_key(5339902)?.1 == Direction::Ascending;
            ensure!(is_ascending, 8947401, "a window with a range needs an ascending sortBy");
        }
        ensure!(bounds.is_whole() || self.sort.is_some(), 5339901, "a window with bounds needs a sortBy");
        Ok(output)
    }
}

impl Output {
    fn sliding(
        argument: Expr,
        function: impl WindowFunction + Clone + Sync + 'static,
        framing: Framing,
    ) -> Output {
        Output {
            argument,
            position: None,
            start: Box::new(move |_| Box::new(Sliding::new(Box::new(function.clone()), framing))),
        }
    }

    fn running(argument: Expr, scan: impl Scan + Clone + Sync + 'static) -> Output {
        Output { argument, position: None, start: Box::new(move |_| Box::new(Running::new(scan.clone()))) }
    }
}

/// The paths whose values make up a partition key, as far as they are plain to see.
fn paths_in_key(key: &Expr) -> Vec<Path> {
    match key {
        Expr::Field(path) => vec![path.clone()],
        Expr::Object(fields) => fields.iter().flat_map(|(_, part)| paths_in_key(part)).collect(),
        _ => Vec::new(),
    }
}

/// Documents of `value` and of the fields that `keys` read.
fn sortable(keys: Option<&SortKeys>, value: Option<Expr>) -> Expr {
    let mut names: Vec<&Str> =
        keys.iter().flat_map(|keys| keys.paths.iter()).map(|(path, _)| &path[0]).collect();
    names.sort();
    names.dedup();
    let fields = names.into_iter().map(|name| (name.clone(), Expr::Field(std::slice::from_ref(name).into())));
    Expr::Object(fields.chain(value.map(|value| (VALUE_FIELD.into(), value))).collect())
}

fn constant_n(n: &Expr) -> Result<usize> {
    parse_n(n.as_const().ok_or_else(|| error!(5787902, "'n' of a window function must be a constant"))?)
}

impl Parser {
    pub(crate) fn window_fields(&mut self, argument: &Value) -> Result<Vec<Stage>> {
        let mut options = Options::of("$setWindowFields", argument, INVALID)?;
        let (key, sort) = (options.take("partitionBy"), options.document("sortBy")?);
        let output = options.required("output", Options::document)?;
        options.finish()?;
        let key = self.expression(&key)?;
        self.window_stages(key, sort, &output)
    }

    /// A constant `key` makes one partition.
    pub(crate) fn window_stages(
        &mut self,
        key: Expr,
        sort: Option<Document>,
        output: &Document,
    ) -> Result<Vec<Stage>> {
        ensure!(
            output.len() <= MAX_OUTPUTS,
            Code::BAD_VALUE,
            "a stage cannot have over {MAX_OUTPUTS} window outputs"
        );
        let sort = sort
            .filter(|sort| !sort.is_empty())
            .map(|sort| SortKeys::parse(&sort, &self.collator))
            .transpose()?;
        let paths = output.iter().map(|(name, _)| parse_path(name)).collect::<Result<Vec<_>>>()?;
        let outputs = output.iter().map(|(name, call)| self.window_output(name, call, sort.as_ref()));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let mut constant_paths = paths_in_key(&key);
        constant_paths.retain(|constant| paths.iter().all(|path| !path.overlaps(constant)));

        let (mut stages, mut key_removal) = (Vec::new(), None);
        let partition_key = match key {
            Expr::Const(key) => {
                ensure!(key.ty() != Type::Array, Code::TYPE_MISMATCH, "partitionBy cannot be an array");
                None
            }
            Expr::Field(path) if !path.is_empty() => Some(path),
            key => {
                stages.push(Stage::transform(Projection::adding(vec![(COMPUTED_KEY.path(), key)])?));
                key_removal = Some(Projection::adding(vec![COMPUTED_KEY.removal()])?);
                Some(COMPUTED_KEY.path())
            }
        };
        let keys = partition_key.iter().map(|path| (path.clone(), Direction::Ascending));
        let keys = keys.chain(sort.iter().flat_map(|sort| sort.paths.iter().cloned()));
        let keys = SortKeys { paths: keys.collect(), collator: self.collator.clone() };
        stages.extend((!keys.paths.is_empty()).then_some(Stage::Sort(Sort { keys, limit: None })));

        let setter =
            Projection::adding(paths.into_iter().map(|path| (path, Expr::Const(Value::Missing))).collect())?;
        let collator = self.collator.clone();
        stages.push(Stage::operator(WindowFields {
            partition_key,
            key_removal,
            constant_paths,
            outputs,
            setter,
            collator,
        }));
        Ok(stages)
    }

    fn window_output(
        &mut self,
        field: &str,
        specification: &Value,
        sort: Option<&SortKeys>,
    ) -> Result<Output> {
        let mut options = Options::of(&format!("the output '{field}'"), specification, INVALID)?;
        let (window, rest) = (options.take("window"), options.take_rest());
        let Some((name, argument)) = rest.first().filter(|_| rest.len() == 1) else {
            fail!(INVALID, "the output '{field}' must have one window function, and may have a 'window'");
        };
        let window = (!window.is_missing()).then(|| self.bounds(&window)).transpose()?;
        let call = &Call { name, argument, window, sort };
        match call.name {
            "$rank" | "$denseRank" | "$documentNumber" => rank(call),
            "$shift" => self.shift(call),
            "$derivative" | "$integral" => self.calculus(call),
            "$expMovingAvg" => self.exponential_mean(call),
            "$minMaxScaler" => self.scaler(call),
            "$covariancePop" | "$covarianceSamp" => {
                call.sliding(self.pairs(argument)?, Covariance::new(name == "$covarianceSamp"))
            }
            "$locf" => {
                call.refuse_window(INVALID)?;
                Ok(Output::running(self.expression(argument)?, CarryForward(Value::Null)))
            }
            "$linearFill" => {
                call.refuse_window(INVALID)?;
                let output = Output::sliding(self.expression(argument)?, LinearFill, Framing::Gap);
                Ok(Output { position: call.position(605001)?, ..output })
            }
            _ => self.window_accumulator(call),
        }
    }

    fn window_accumulator(&mut self, call: &Call) -> Result<Output> {
        let sliding = self.sliding_accumulator(call)?;
        // $group refuses an array as an argument, and a window does not.
        if !call.bounds().is_whole() || call.argument.ty() == Type::Array {
            return sliding.ok_or_else(|| {
                error!(
                    Code::NOT_SUPPORTED,
                    "balde supports {} only of one value over a whole partition", call.name
                )
            });
        }
        let (aggregate, value) = self.accumulator(call.name, call.argument)?;
        let argument = sortable(aggregate.sort_keys(), Some(value));
        Ok(Output {
            argument,
            position: None,
            start: Box::new(move |context| Box::new(Whole::new(aggregate.clone(), context))),
        })
    }

    /// Nothing, for an accumulator that cannot slide.
    fn sliding_accumulator(&mut self, call: &Call) -> Result<Option<Output>> {
        let Call { name, argument, .. } = *call;
        let (is_growing, collator) = (call.bounds().is_growing(), self.collator.clone());
        let output = match name {
            "$sum" | "$avg" => {
                call.sliding(self.expression(argument)?, MovingTotal::new(name == "$avg", is_growing))
            }
            "$count" => {
                ensure!(*argument == doc! {}.into(), INVALID, "$count takes only {{}}");
                call.sliding(Expr::Const(1.into()), MovingTotal::new(false, is_growing))
            }
            "$min" | "$max" => call.sliding(
                self.expression(argument)?,
                MovingExtreme { is_max: name == "$max", is_growing, collator },
            ),
            "$first" | "$last" => call
                .sliding(self.expression(argument)?, End { is_last: name == "$last", default: Value::Null }),
            "$stdDevPop" => call
                .sliding(self.expression(argument)?, MovingDeviation::new(Deviation::Population, is_growing)),
            "$stdDevSamp" => {
                call.sliding(self.expression(argument)?, MovingDeviation::new(Deviation::Sample, is_growing))
            }
            "$concatArrays" => {
                call.sliding(self.expression(argument)?, OfItems { name: "$concatArrays", function: Push })
            }
            "$setUnion" => call.sliding(
                self.expression(argument)?,
                OfItems { name: "$setUnion", function: Ordered::Distinct(collator) },
            ),
            "$push" => call.sliding(self.expression(argument)?, Push),
            "$addToSet" => call.sliding(self.expression(argument)?, Ordered::Distinct(collator)),
            "$firstN" | "$lastN" => {
                let (input, n) = self.input_and_n(name, argument)?;
                call.sliding(input, EndN { count: constant_n(&n)?, is_last: name == "$lastN" })
            }
            "$minN" | "$maxN" => {
                let (input, n) = self.input_and_n(name, argument)?;
                call.sliding(
                    input,
                    Ordered::Extremes { count: constant_n(&n)?, is_max: name == "$maxN", collator },
                )
            }
            "$top" | "$topN" | "$bottom" | "$bottomN" => {
                let (output, keys, n) = self.output_by_rank(name, argument)?;
                let (count, is_bottom) =
                    (n.as_ref().map(constant_n).transpose()?, name.starts_with("$bottom"));
                call.sliding(sortable(Some(&keys), Some(output)), Ordered::Top { count, is_bottom, keys })
            }
            "$median" | "$percentile" => {
                let (percentiles, input) = self.percentiles(name, argument)?;
                call.sliding(input, percentiles)
            }
            "$mergeObjects" => return Ok(None),
            _ => fail!(INVALID, "{name} is not a window function that balde knows"),
        };
        output.map(Some)
    }

    /// Documents of `x` and `y`, from an expression that should give arrays of two.
    fn pairs(&mut self, argument: &Value) -> Result<Expr> {
        if let Some([x, y]) = argument.as_array() {
            return Ok(Expr::Object(vec![
                ("x".into(), self.expression(x)?),
                ("y".into(), self.expression(y)?),
            ]));
        }
        let split = |arguments: &[Value]| match arguments[0].as_array() {
            Some([x, y]) => Ok(doc! {"x": x.clone(), "y": y.clone()}.into()),
            _ => Ok(Value::Missing),
        };
        Ok(Expr::call(split, vec![self.expression(argument)?]))
    }

    fn shift(&mut self, call: &Call) -> Result<Output> {
        call.refuse_window(INVALID)?;
        call.require_sort()?;
        let [output, by, default] = call.named(["output", "by", "default"], INVALID)?;
        let by = Bound::Rows(parse_int32(&by, "'by' of $shift")?);
        let default = self.window_constant(&default.or_null(), "'default' of $shift")?;
        let framing = Framing::Bounds(Bounds { lower: by, upper: by, axis: None });
        Ok(Output::sliding(self.expression(&output)?, End { is_last: false, default }, framing))
    }

    fn calculus(&mut self, call: &Call) -> Result<Output> {
        let [input, unit] = call.named(["input", "unit"], INVALID)?;
        let (input, unit, position) = (self.expression(&input)?, parse_unit(&unit)?, call.position(INVALID)?);
        ensure!(
            unit.is_none_or(|unit| unit <= Unit::Week),
            5490710,
            "the unit of {} can be a week at most",
            call.name
        );
        let output = if call.name == "$integral" {
            call.sliding(input, Integral::new(unit))?
        } else {
            ensure!(call.window.is_some(), INVALID, "$derivative needs a window");
            call.sliding(input, Derivative(unit))?
        };
        Ok(Output { position, ..output })
    }

    fn exponential_mean(&mut self, call: &Call) -> Result<Output> {
        call.refuse_window(INVALID)?;
        call.require_sort()?;
        let [input, span, alpha] = call.named(["input", "N", "alpha"], INVALID)?;
        let alpha = match (span, alpha) {
            (span, Value::Missing) => {
                let span = span.as_exact_i64().filter(|&span| span > 0);
                span.map(|span| Decimal::from(2) / (Decimal::from(span) + Decimal::from(1)))
            }
            (Value::Missing, alpha) => alpha.as_decimal().filter(|_| alpha > 0.into() && alpha < 1.into()),
            _ => None,
        };
        let alpha = alpha.ok_or_else(|| {
            error!(
                INVALID,
                "$expMovingAvg takes either 'N', a whole number from 1, or 'alpha', between 0 and 1"
            )
        })?;
        Ok(Output::running(self.expression(&input)?, ExponentialMean::new(alpha)))
    }

    fn scaler(&mut self, call: &Call) -> Result<Output> {
        let [input, min, max] = call.named(["input", "min", "max"], Code::TYPE_MISMATCH)?;
        let (min, max) = match (&min, &max) {
            (Value::Missing, Value::Missing) => (0.into(), 1.into()),
            _ => (
                self.window_constant(&min, "'min' of $minMaxScaler")?,
                self.window_constant(&max, "'max' of $minMaxScaler")?,
            ),
        };
        let is_range = min.is_number() && max.is_number() && min < max;
        ensure!(is_range, INVALID, "$minMaxScaler takes the numbers 'min' and a greater 'max', or neither");
        ensure!(
            call.bounds().holds_current_row(),
            INVALID,
            "the window of $minMaxScaler must hold the current document"
        );
        call.sliding(self.expression(&input)?, Scaler { min, max })
    }
}

fn rank(call: &Call) -> Result<Output> {
    call.refuse_window(5371601)?;
    ensure!(*call.argument == doc! {}.into(), 5371603, "{} takes only {{}}", call.name);
    call.only_sort_key(5371602)?;
    let ties = call.sort.filter(|_| call.name != "$documentNumber");
    Ok(Output::running(sortable(ties, None), Rank::new(ties.cloned(), call.name == "$denseRank")))
}
