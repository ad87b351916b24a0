//! The columns that documents make: one for each path, with a type that holds all its values.

use anyhow::{Result, ensure};
use balde_value::{Document, Str, Type, Value};
use hashbrown::HashMap;

const MAX_COLUMNS: usize = 10_000;
/// An object with more keys is a map, and stays in one column.
const MAX_INNER_COLUMNS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It has had nothing but nulls.
    Empty,
    Plain(Type),
    /// With the most digits before the point, and after it.
    Decimal(u32, u32),
    Object,
    Json,
}

impl Kind {
    fn of(value: &Value) -> Kind {
        match value {
            Value::Null | Value::Missing => Kind::Empty,
            Value::Document(fields) if !fields.is_empty() => Kind::Object,
            Value::Decimal(number) => number.parts().map_or(Kind::Json, |(digits, exponent)| {
                Kind::Decimal(
                    (digits.max(1).ilog10() + 1).saturating_add_signed(exponent),
                    exponent.min(0).unsigned_abs(),
                )
            }),
            Value::Int32(_) | Value::Int64(_) | Value::Double(_) | Value::Bool(_) | Value::Date(_) => {
                Kind::Plain(value.ty())
            }
            Value::String(_) | Value::ObjectId(_) | Value::Binary(0, _) => Kind::Plain(value.ty()),
            _ => Kind::Json,
        }
    }

    fn with(self, other: Kind) -> Kind {
        match (self, other) {
            (Kind::Empty, only) | (only, Kind::Empty) => only,
            (Kind::Decimal(a, b), Kind::Decimal(c, d)) => Kind::Decimal(a.max(c), b.max(d)),
            (Kind::Plain(a), Kind::Plain(b)) if a != b && a.is_number() && b.is_number() => {
                Kind::Plain(if a == Type::Double || b == Type::Double { Type::Double } else { Type::Int64 })
            }
            _ if self == other => self,
            _ => Kind::Json,
        }
    }
}

/// What has been seen at one path.
pub struct Shape {
    kind: Kind,
    /// Whether it has an integer that a double would round.
    has_huge_integer: bool,
    inner: Vec<(Str, Shape)>,
    places: HashMap<Str, usize>,
}

impl Default for Shape {
    fn default() -> Shape {
        Shape { kind: Kind::Empty, has_huge_integer: false, inner: Vec::new(), places: HashMap::new() }
    }
}

pub struct Column {
    pub name: String,
    pub path: Vec<Str>,
    pub kind: Kind,
}

impl Column {
    pub fn value<'a>(&self, document: &'a Document) -> &'a Value {
        self.path[1..].iter().fold(document.get(&self.path[0]), |value, name| value.field(name))
    }
}

impl Shape {
    pub fn add_document(&mut self, document: &Document) -> Result<()> {
        self.add_fields(document);
        ensure!(
            self.inner.len() <= MAX_COLUMNS,
            "the documents have over {MAX_COLUMNS} fields; export them as JSON lines"
        );
        Ok(())
    }

    fn add_fields(&mut self, fields: &Document) {
        for (name, value) in fields.iter() {
            let place = *self.places.entry(name.clone()).or_insert(self.inner.len());
            self.inner.extend((place == self.inner.len()).then(|| (name.clone(), Shape::default())));
            self.inner[place].1.add(value);
        }
    }

    fn add(&mut self, value: &Value) {
        self.kind = self.kind.with(Kind::of(value));
        match value {
            Value::Int64(number) => self.has_huge_integer |= number.unsigned_abs() > 1 << 53,
            Value::Document(fields) if self.kind == Kind::Object => self.add_fields(fields),
            _ => {}
        }
        if self.inner.len() > MAX_INNER_COLUMNS {
            *self = Shape { kind: Kind::Json, ..Shape::default() };
        }
    }

    /// Objects are taken apart at the paths that `is_opened`.
    pub fn columns(&self, is_opened: &dyn Fn(&[Str]) -> bool) -> Vec<Column> {
        let mut columns = Vec::new();
        self.collect(&[], is_opened, &mut columns);
        columns
    }

    fn collect(&self, outer: &[Str], is_opened: &dyn Fn(&[Str]) -> bool, columns: &mut Vec<Column>) {
        for (name, shape) in &self.inner {
            let path = [outer, std::slice::from_ref(name)].concat();
            let kind = match shape.kind {
                Kind::Object if is_opened(&path) => {
                    shape.collect(&path, is_opened, columns);
                    continue;
                }
                Kind::Object | Kind::Empty => Kind::Json,
                Kind::Plain(Type::Double) if shape.has_huge_integer => Kind::Json,
                Kind::Decimal(whole, scale) if whole + scale > 34 => Kind::Json,
                kind => kind,
            };
            let mut name = path.join(".");
            while columns.iter().any(|column| column.name == name) {
                name.push('_');
            }
            columns.push(Column { name, path, kind });
        }
    }
}
