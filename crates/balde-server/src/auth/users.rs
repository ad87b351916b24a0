//! The users. They are stored as MongoDB stores them, so that dumps carry them both ways.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use balde_engine::{Action, Database, Modify, Namespace, Statement, Write};
use balde_query::{Code, Options, Result, error};
use balde_value::{Document, Str, Value, doc};
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::{Credential, Mechanism, Role};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct UserName {
    pub database: Str,
    pub user: Str,
}

impl UserName {
    /// Reads `database.user`.
    pub fn parse(dotted: &str) -> Option<UserName> {
        dotted
            .split_once('.')
            .map(|(database, user)| UserName { database: database.into(), user: user.into() })
    }

    fn id(&self) -> String {
        format!("{}.{}", self.database, self.user)
    }

    pub fn to_document(&self) -> Document {
        doc! {"user": self.user.clone(), "db": self.database.clone()}
    }
}

impl fmt::Display for UserName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{}", self.user, self.database)
    }
}

#[derive(Clone)]
pub struct User {
    pub name: UserName,
    /// Tells it from an earlier user of the same name.
    pub id: [u8; 16],
    pub credentials: Vec<Credential>,
    pub custom_data: Option<Document>,
    pub roles: Vec<Role>,
}

impl User {
    pub fn new(name: UserName) -> User {
        let id = uuid::Uuid::new_v4().into_bytes();
        User { name, id, credentials: Vec::new(), custom_data: None, roles: Vec::new() }
    }

    pub fn has_keys_of(&self, other: &User) -> bool {
        self.id == other.id && self.credentials == other.credentials
    }

    pub fn role_documents(&self) -> Value {
        self.roles.iter().map(Role::to_document).collect()
    }

    pub fn mechanisms(&self) -> Value {
        self.credentials.iter().map(|credential| credential.mechanism.name()).collect()
    }

    pub fn to_document(&self) -> Document {
        let credential = |each: &Credential| (each.mechanism.name().into(), each.to_document().into());
        doc! {
            "_id": self.name.id(),
            "userId": Value::uuid(self.id),
            "user": self.name.user.clone(),
            "db": self.name.database.clone(),
            "credentials": self.credentials.iter().map(credential).collect::<Document>(),
            "customData": self.custom_data.clone(),
            "roles": self.role_documents(),
        }
    }

    pub fn parse(document: &Document) -> Result<User> {
        let mut fields = Options::new(&format!("the user {}", document.get("_id")), document);
        fields.take("_id");
        let (user, database) =
            (fields.required("user", Options::string)?, fields.required("db", Options::string)?);
        Namespace::check_database(&database)?;
        let mut user = User::new(UserName { database, user });
        let credential = |(name, keys): (&Str, &Value)| {
            let mechanism = Mechanism::parse(name)?;
            let parsed = keys.as_document().and_then(|keys| Credential::parse(mechanism, keys));
            parsed.ok_or_else(|| error!(Code::BAD_VALUE, "the keys of {} are malformed", user.name))
        };
        user.credentials = fields
            .required("credentials", Options::document)?
            .iter()
            .map(credential)
            .collect::<Result<_>>()?;
        let roles = fields.required("roles", Options::array)?;
        user.roles =
            roles.iter().map(|role| Role::parse(role, &user.name.database)).collect::<Result<_>>()?;
        (user.id, user.custom_data) =
            (fields.uuid("userId")?.unwrap_or(user.id), fields.document("customData")?);
        fields.refuse(&["authenticationRestrictions"])?;
        fields.finish().map(|()| user)
    }
}

pub struct Users {
    database: Arc<Database>,
    known: RwLock<BTreeMap<UserName, Arc<User>>>,
    /// Dropping the last user does not open the server to its own machine again.
    has_had_any: AtomicBool,
    changing: Mutex<()>,
}

/// The sole right to change users.
pub struct Changing<'a> {
    users: &'a Users,
    _turn: MutexGuard<'a, ()>,
}

fn collection(name: &str) -> Namespace {
    Namespace { database: "admin".into(), collection: name.into() }
}

impl Users {
    pub fn load(database: &Arc<Database>) -> Result<Users> {
        let users =
            database.documents(&collection("system.users"))?.into_iter().map(|user| User::parse(&user));
        let known: BTreeMap<_, _> =
            users.map(|user| user.map(|user| (user.name.clone(), user.into()))).collect::<Result<_>>()?;
        let has_had_any = (!known.is_empty()).into();
        Ok(Users { database: database.clone(), known: known.into(), has_had_any, changing: Mutex::new(()) })
    }

    pub fn get(&self, name: &UserName) -> Option<Arc<User>> {
        self.known.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<User>> {
        self.known.read().values().cloned().collect()
    }

    pub fn has_had_any(&self) -> bool {
        self.has_had_any.load(Relaxed)
    }

    pub fn change(&self) -> Changing<'_> {
        Changing { users: self, _turn: self.changing.lock() }
    }
}

impl Changing<'_> {
    /// Stores `user`, or none, under a name.
    pub fn set(&self, name: &UserName, user: Option<User>) -> Result<()> {
        let statement = |into, id: Value, document: Option<Document>| -> Result<_> {
            let replace =
                |document: Document| Action::update(document.into(), Vec::new(), Document::new(), true);
            let action = document.map_or(Ok(Action::Delete), replace)?;
            Ok((collection(into), Statement::Modify(Modify::new(doc! {"_id": id}, action))))
        };
        // mongorestore takes no users from a dump that does not say which form they have.
        let schema = statement("system.version", "authSchema".into(), Some(doc! {"currentVersion": 5}))?;
        let change = statement("system.users", name.id().into(), user.as_ref().map(User::to_document))?;
        let Users { database, known, has_had_any, .. } = self.users;
        database.write(&Write::new(Arc::new(database.context())), &[schema, change])?.first_error()?;
        has_had_any.store(true, Relaxed);
        match user {
            Some(user) => known.write().insert(name.clone(), user.into()),
            None => known.write().remove(name),
        };
        Ok(())
    }
}
