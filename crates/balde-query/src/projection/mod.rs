//! `$project`, `$addFields`, and the projection of `find`.
//!
//! Fields that are kept stay in the document's order. Computed ones are then set in the order
//! they were written. A path goes into every document of an array that lies on its way.

mod arrays;
mod hidden;
mod parse;

use balde_value::vector::{Docs, Selection};
use balde_value::{Document, Fields, Path, Str, Type, Value, Vector};

pub use self::hidden::HiddenKey;
use crate::expr::{Expr, Scope};
use crate::stages::{Stage, Transform};
use crate::{Code, Context, Result, ensure};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Only the fields that are named are kept.
    Include,
    Exclude,
    Add,
}

#[derive(Clone)]
pub struct Projection {
    mode: Mode,
    root: Node,
    computed: Vec<Expr>,
}

#[derive(Clone, Default)]
struct Node {
    entries: Vec<(Str, Entry)>,
    has_computed: bool,
}

#[derive(Clone)]
enum Entry {
    /// Included or excluded, as the mode says.
    Named,
    /// Treated as if it had not been named, like `_id: 0` among inclusions.
    Passed,
    /// An index into the projection's expressions.
    Computed(usize),
    Nested(Node),
}

/// One path of a specification, and what it is set to.
enum Leaf {
    Flag(bool),
    Computed(Expr),
}

impl Node {
    fn get(&self, name: &str) -> Option<&Entry> {
        let found = self.entries.iter().find(|(field, _)| field == name).map(|(_, entry)| entry);
        found.filter(|entry| !matches!(entry, Entry::Passed))
    }

    /// Returns false if the path is already there, or lies in or around one that is.
    fn insert(&mut self, path: &[Str], leaf: Entry) -> bool {
        self.has_computed |= matches!(leaf, Entry::Computed(_));
        let [name, rest @ ..] = path else { return false };
        let index = self.entries.iter().position(|(field, _)| field == name);
        if index.is_none() && rest.is_empty() {
            self.entries.push((name.clone(), leaf));
            return true;
        }
        let index = index.unwrap_or_else(|| {
            self.entries.push((name.clone(), Entry::Nested(Node::default())));
            self.entries.len() - 1
        });
        match &mut self.entries[index].1 {
            Entry::Nested(node) => node.insert(rest, leaf),
            _ => false,
        }
    }
}

impl Projection {
    /// Sets fields, as `$addFields` does.
    pub fn adding(fields: Vec<(Path, Expr)>) -> Result<Projection> {
        Projection::new(
            Mode::Add,
            fields.into_iter().map(|(path, expr)| (path, Leaf::Computed(expr))).collect(),
        )
    }

    /// Sets the computed fields to `values`, in place of what their expressions would give.
    pub fn set_computed(&self, documents: &Vector, values: &[Vector]) -> Vector {
        compute_in_vector(&self.root, documents, values)
    }

    fn new(mode: Mode, leaves: Vec<(Path, Leaf)>) -> Result<Projection> {
        const MAX_FIELDS: usize = 10_000;
        ensure!(
            leaves.len() <= MAX_FIELDS,
            Code::BAD_VALUE,
            "a projection cannot name over {MAX_FIELDS} fields"
        );
        let mut projection = Projection { mode, root: Node::default(), computed: Vec::new() };
        for (path, leaf) in leaves {
            let entry = match leaf {
                Leaf::Flag(includes) if includes == (mode == Mode::Include) => Entry::Named,
                Leaf::Flag(_) => Entry::Passed,
                Leaf::Computed(expr) => {
                    projection.computed.push(expr);
                    Entry::Computed(projection.computed.len() - 1)
                }
            };
            ensure!(
                projection.root.insert(&path, entry),
                31250,
                "the path '{path}' collides with another in the projection"
            );
        }
        Ok(projection)
    }

    /// What becomes of a field that exists, before any is computed. `nested` is applied to it
    /// where the projection goes inside.
    fn keep<T: Clone>(&self, entry: Option<&Entry>, value: &T, nested: impl FnOnce(&Node) -> T) -> Option<T> {
        match (entry, self.mode) {
            (Some(Entry::Nested(node)), Mode::Include | Mode::Exclude) => Some(nested(node)),
            (Some(Entry::Named), Mode::Include)
            | (None | Some(Entry::Computed(_)), Mode::Exclude)
            | (_, Mode::Add) => Some(value.clone()),
            _ => None,
        }
    }

    /// What becomes of a value that has no fields, where the projection names some inside it.
    fn keep_scalar(&self, node: &Node, value: &Value) -> Value {
        match self.mode {
            Mode::Include if node.has_computed && !value.is_missing() => Document::new().into(),
            Mode::Include => Value::Missing,
            _ => value.clone(),
        }
    }

    fn keep_in_value(&self, node: &Node, value: &Value) -> Value {
        match value {
            Value::Document(document) => {
                let kept = document.iter().filter_map(|(name, value)| {
                    Some((
                        name.clone(),
                        self.keep(node.get(name), value, |node| self.keep_in_value(node, value))?,
                    ))
                });
                Value::Document(kept.collect())
            }
            Value::Array(items) => items
                .iter()
                .map(|item| self.keep_in_value(node, item))
                .filter(|kept| !kept.is_missing())
                .collect(),
            _ => self.keep_scalar(node, value),
        }
    }

    fn keep_in_vector(&self, node: &Node, values: &Vector) -> Vector {
        values.map_flat(&|flat| match flat {
            Vector::Docs(docs) => Vector::Docs(docs.filter_map(|name, values| {
                self.keep(node.get(name), values, |node| self.keep_in_vector(node, values))
            })),
            _ => flat.map_values(&|value| self.keep_in_value(node, value)),
        })
    }
}

fn compute_in_value(node: &Node, value: &Value, computed: &impl Fn(usize) -> Value) -> Value {
    if let Value::Array(items) = value {
        return items.iter().map(|item| compute_in_value(node, item, computed)).collect();
    }
    let mut document = value.as_document().cloned().unwrap_or_default();
    for (name, entry) in &node.entries {
        match entry {
            Entry::Computed(index) => document.set(name, computed(*index)),
            Entry::Nested(node) if node.has_computed => {
                document.set(name, compute_in_value(node, document.get(name), computed))
            }
            _ => {}
        }
    }
    document.into()
}

fn compute_in_vector(node: &Node, values: &Vector, computed: &[Vector]) -> Vector {
    let len = values.len();
    let mut docs = match (values, values.uniform_type()) {
        (Vector::Docs(docs), _) => docs.clone(),
        (Vector::Union(union), _) => {
            return union.map(|part| {
                let rows = part.rows.to_indices();
                let computed: Vec<Vector> =
                    computed.iter().map(|values| values.select(&Selection::Indices(&rows))).collect();
                compute_in_vector(node, &part.values, &computed)
            });
        }
        (Vector::Runs(_) | Vector::Dict(_), _) => {
            return compute_in_vector(node, &values.expose_fields(), computed);
        }
        (_, Some(ty)) if ty != Type::Document && ty != Type::Array => Docs::new(len, []),
        _ => {
            let computed: Vec<_> = computed.iter().map(Vector::to_values).collect();
            let rows = values.to_values().into_vec().into_iter().enumerate();
            return Vector::Values(
                rows.map(|(row, value)| compute_in_value(node, &value, &|i| computed[i][row].clone()))
                    .collect(),
            );
        }
    };
    for (name, entry) in &node.entries {
        match entry {
            Entry::Computed(index) => docs = docs.set(name, computed[*index].clone()),
            Entry::Nested(node) if node.has_computed => {
                let inner = docs.get(name).cloned().unwrap_or_else(|| Vector::missing(len));
                docs = docs.set(name, compute_in_vector(node, &inner, computed));
            }
            _ => {}
        }
    }
    Vector::Docs(docs)
}

impl Node {
    /// Adds the paths that are included, as far as they are `wanted`.
    fn add_included(&self, wanted: &Fields, fields: &mut Fields, path: &mut Vec<Str>) {
        for (name, entry) in &self.entries {
            let Some(wanted) = wanted.get(name) else { continue };
            path.push(name.clone());
            match entry {
                Entry::Named => fields.merge_at(path, wanted),
                Entry::Passed | Entry::Computed(_) => {}
                Entry::Nested(node) => {
                    fields.merge_at(path, &Fields::NONE);
                    node.add_included(wanted, fields, path);
                }
            }
            path.pop();
        }
    }
}

impl Transform for Projection {
    fn apply(&self, documents: Vector, context: &Context) -> Result<Vector> {
        let scope = Scope::new(&documents, context);
        let computed = self.computed.iter().map(|expr| expr.evaluate(&scope)).collect::<Result<Vec<_>>>()?;
        let kept =
            if self.mode == Mode::Add { documents } else { self.keep_in_vector(&self.root, &documents) };
        Ok(if self.root.has_computed { compute_in_vector(&self.root, &kept, &computed) } else { kept })
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        let mut fields = Fields::NONE;
        match self.mode {
            Mode::Include => self.root.add_included(wanted, &mut fields, &mut Vec::new()),
            Mode::Exclude | Mode::Add => fields.merge(wanted),
        }
        self.computed.iter().for_each(|expr| expr.add_fields(&mut fields));
        fields
    }

    fn origin(&self, path: &Path) -> Option<Expr> {
        match (self.root.get(path.first()?), self.mode) {
            (Some(Entry::Named), Mode::Include) | (None, Mode::Exclude | Mode::Add) => {
                Some(Expr::Field(path.clone()))
            }
            (Some(Entry::Computed(index)), _) => self.computed[*index].descend(&path[1..]),
            _ => None,
        }
    }

    fn with_items_as_fields(&self, path: &Path) -> Option<(Stage, usize)> {
        // More items would be taken a few rows at a time, which gains nothing.
        const MAX_ITEMS: usize = 256;
        let [name] = &path[..] else { return None };
        let &Entry::Computed(index) = self.root.get(name)? else { return None };
        let Expr::Call(function, items) = &self.computed[index] else { return None };
        (function.lists_arguments() && (1..=MAX_ITEMS).contains(&items.len())).then(|| {
            let fields =
                items.iter().enumerate().map(|(place, item)| (ecow::eco_format!("{place}"), item.clone()));
            let mut changed = self.clone();
            changed.computed[index] = Expr::Object(fields.collect());
            (Stage::transform(changed), items.len())
        })
    }

    fn keeps_rows(&self) -> bool {
        true
    }
}
