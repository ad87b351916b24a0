//! The names of databases and collections.

use std::fmt;

use balde_query::{Code, Result, ensure};
use balde_value::Str;

const TEMPORARY_PREFIX: &str = "system.temporary.";
const MAX_DATABASE_BYTES: usize = 63;
const MAX_NAMESPACE_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace {
    pub database: Str,
    pub collection: Str,
}

impl Namespace {
    /// The time series whose buckets this names, if it has the form for that.
    pub(crate) fn without_buckets_prefix(&self) -> Option<Namespace> {
        Namespace::new(&self.database, self.collection.strip_prefix("system.buckets.")?).ok()
    }

    pub fn new(database: &str, collection: &str) -> Result<Namespace> {
        Namespace::check_database(database)?;
        let is_valid = !collection.is_empty() && !collection.starts_with('.') && !collection.contains('\0');
        ensure!(is_valid, Code::INVALID_NAMESPACE, "{collection:?} is not a valid name for a collection");
        Ok(Namespace { database: database.into(), collection: collection.into() })
    }

    /// Reads `database.collection`.
    pub fn parse(dotted: &str) -> Result<Namespace> {
        let (database, collection) = dotted.split_once('.').unwrap_or((dotted, ""));
        Namespace::new(database, collection)
    }

    /// A new name that no user can take, for a collection that a crash should not leave behind.
    pub(crate) fn temporary(database: &Str) -> Namespace {
        Namespace {
            database: database.clone(),
            collection: format!("{TEMPORARY_PREFIX}{}", uuid::Uuid::new_v4().simple()).into(),
        }
    }

    pub fn is_temporary(&self) -> bool {
        self.collection.starts_with(TEMPORARY_PREFIX)
    }

    /// Whether change streams leave it out.
    pub fn is_internal(&self) -> bool {
        matches!(self.database.as_str(), "admin" | "config" | "local")
            || self.collection.starts_with("system.")
    }

    /// Whether it is one of the collections in which a server keeps its users, as MongoDB does.
    pub fn holds_logins(&self) -> bool {
        self.database == "admin" && matches!(self.collection.as_str(), "system.users" | "system.version")
    }

    pub fn check_database(name: &str) -> Result<()> {
        let is_valid = (1..=MAX_DATABASE_BYTES).contains(&name.len())
            && !name.contains(['/', '\\', '.', ' ', '"', '\0']);
        ensure!(is_valid, Code::INVALID_NAMESPACE, "{name:?} is not a valid name for a database");
        Ok(())
    }

    /// The further rules for a collection that is about to be made.
    pub(crate) fn check_creatable(&self) -> Result<()> {
        let invalid = Code::INVALID_NAMESPACE;
        let bytes = self.database.len() + 1 + self.collection.len();
        ensure!(
            bytes <= MAX_NAMESPACE_BYTES,
            invalid,
            "the name {self} is longer than {MAX_NAMESPACE_BYTES} bytes"
        );
        ensure!(
            !self.database.contains('$') && !self.collection.contains('$'),
            invalid,
            "the name {self} cannot hold a '$'"
        );
        ensure!(
            !self.collection.starts_with("system.") || self.holds_logins(),
            invalid,
            "the name {self} is reserved"
        );
        Ok(())
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.collection)
    }
}
