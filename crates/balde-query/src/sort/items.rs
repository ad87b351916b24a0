//! Sorting the items of one array, for `$sortArray` and for the `$sort` of `$push`.

use std::cmp::Ordering;

use balde_value::{Path, Str, Value};

use crate::{Collator, Result, ensure, fail};

pub struct ItemOrder {
    /// Each path, and whether it descends. The empty path is the item itself.
    keys: Vec<(Path, bool)>,
    collator: Collator,
}

/// Unlike `$sort`, this takes an array as a whole, and goes into one only by position.
fn sort_key<'a>(item: &'a Value, path: &[Str]) -> &'a Value {
    let found = path.iter().enumerate().try_fold(item, |value, (depth, name)| match value {
        Value::Array(items) if depth > 0 => items.get(name.parse::<usize>().ok()?),
        _ => Some(value.field(name)),
    });
    found.filter(|key| !key.is_missing()).unwrap_or(&Value::Null)
}

impl ItemOrder {
    pub fn parse(order: &Value, collator: &Collator) -> Result<ItemOrder> {
        let descends = |direction: &Value| match direction.as_exact_i64() {
            Some(sign @ (1 | -1)) => Ok(sign < 0),
            _ => fail!(2942507, "an array is sorted by 1, -1, or an object that gives fields one of them"),
        };
        let field = |(dotted, direction): (&Str, &Value)| {
            ensure!(
                !dotted.split('.').any(str::is_empty),
                2942505,
                "an array cannot be sorted by '{dotted}'"
            );
            Ok((Path::parse(dotted), descends(direction)?))
        };
        let keys = match order.as_document().filter(|fields| !fields.is_empty()) {
            Some(fields) => fields.iter().map(field).collect::<Result<_>>()?,
            None => vec![(Path::default(), descends(order)?)],
        };
        Ok(ItemOrder { keys, collator: collator.clone() })
    }

    pub fn sorted(&self, items: &[Value]) -> Vec<Value> {
        let mut keyed: Vec<_> = items.iter().map(|item| (self.collator.key(item), item)).collect();
        keyed.sort_by(|(a, _), (b, _)| {
            let mut outcomes = self.keys.iter().map(|(path, descends)| {
                let outcome = sort_key(a, path).cmp(sort_key(b, path));
                if *descends { outcome.reverse() } else { outcome }
            });
            outcomes.find(|outcome| outcome.is_ne()).unwrap_or(Ordering::Equal)
        });
        keyed.into_iter().map(|(_, item)| item.clone()).collect()
    }
}
