//! An update's `updateDescription`, from the document before and after it.

use balde_value::{Document, Str, Value, doc};
use hashbrown::{HashMap, HashSet};

/// Each part of a value repeats its path, so beyond these the value is given whole.
const MAX_PARTS: usize = 64;
const MAX_PATH_BYTES: usize = 256;

#[derive(Default)]
struct Difference {
    updated: Document,
    removed: Vec<Value>,
    /// As in MongoDB, only a pipeline truncates an array. An operator replaces it.
    truncated: Option<Vec<Value>>,
}

/// Unlike `==`, this tells 1 from 1.0.
fn is_same(a: &Value, b: &Value) -> bool {
    a == b && doc! {"": a.clone()}.to_bytes() == doc! {"": b.clone()}.to_bytes()
}

/// Whether setting and unsetting paths can make the one of the other, in the same order.
fn can_be_patched(old: &Document, new: &Document) -> bool {
    let [before, after] = [old, new].map(|fields| HashMap::<_, _>::from_iter(fields.iter()));
    let is_plain = |name: &Str| !name.is_empty() && !name.contains('.') && !name.starts_with('$');
    let is_unchanged = |name: &Str| before.get(name).zip(after.get(name)).is_some_and(|(a, b)| is_same(a, b));
    let kept = old.iter().filter(|(name, _)| after.contains_key(name));
    old.iter().chain(new.iter()).all(|(name, _)| is_plain(name) || is_unchanged(name))
        && kept.zip(new.iter()).all(|(a, b)| a.0 == b.0)
}

impl Difference {
    fn of_fields(&mut self, prefix: &str, old: &Document, new: &Document) {
        let before: HashMap<_, _> = old.iter().collect();
        let after: HashSet<_> = new.iter().map(|(name, _)| name).collect();
        let removed = old.iter().filter(|(name, _)| !after.contains(name));
        self.removed.extend(removed.map(|(name, _)| Value::from(format!("{prefix}{name}"))));
        for (name, value) in new.iter() {
            self.of_values(format!("{prefix}{name}"), before.get(name).copied(), value);
        }
    }

    fn of_values(&mut self, path: String, old: Option<&Value>, new: &Value) {
        let are_few_changed = |old: &[Value], new: &[Value]| {
            old.iter().zip(new).filter(|(a, b)| a != b).count() + new.len().saturating_sub(old.len())
                <= MAX_PARTS
        };
        match (old, new) {
            (Some(old), _) if is_same(old, new) => {}
            _ if path.len() > MAX_PATH_BYTES => self.updated.push(path, new.clone()),
            (Some(Value::Document(old)), Value::Document(new))
                if new.len() <= old.len() + MAX_PARTS && can_be_patched(old, new) =>
            {
                self.of_fields(&format!("{path}."), old, new)
            }
            (Some(Value::Array(old)), Value::Array(new))
                if !old.is_empty()
                    && are_few_changed(old, new)
                    && (old.len() <= new.len() || self.truncated.is_some()) =>
            {
                let cut = (new.len() < old.len())
                    .then(|| doc! {"field": path.as_str(), "newSize": new.len() as i32}.into());
                self.truncated.iter_mut().zip(cut).for_each(|(all, cut)| all.push(cut));
                let items = new.iter().enumerate();
                items
                    .for_each(|(index, item)| self.of_values(format!("{path}.{index}"), old.get(index), item))
            }
            _ => self.updated.push(path, new.clone()),
        }
    }
}

/// Nothing if no paths can describe it, so that it is a replacement.
pub fn describe(old: &Document, new: &Document, by_pipeline: bool) -> Option<Document> {
    can_be_patched(old, new).then(|| describe_patch(old, new, by_pipeline))
}

fn describe_patch(old: &Document, new: &Document, by_pipeline: bool) -> Document {
    let mut difference = Difference { truncated: by_pipeline.then(Vec::new), ..Difference::default() };
    difference.of_fields("", old, new);
    doc! {"updatedFields": difference.updated, "removedFields": difference.removed, "truncatedArrays": difference.truncated.unwrap_or_default()}
}
