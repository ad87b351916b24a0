//! MongoDB's built-in roles, as far as balde has commands for their actions.

use std::fmt;

use balde_engine::Namespace;
use balde_query::{Code, Options, Result, error, fail};
use balde_value::{Document, Str, Value, doc};

use self::Action::*;

/// Named as in MongoDB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Find,
    ChangeStream,
    Insert,
    Update,
    Remove,
    BypassDocumentValidation,
    CreateCollection,
    DropCollection,
    CollMod,
    RenameCollectionSameDB,
    DropDatabase,
    Compact,
    CreateIndex,
    DropIndex,
    ListIndexes,
    ListCollections,
    ListDatabases,
    CollStats,
    DbStats,
    IndexStats,
    Validate,
    EnableProfiler,
    CreateUser,
    DropUser,
    GrantRole,
    RevokeRole,
    ChangePassword,
    ChangeCustomData,
    ViewUser,
    ViewRole,
    ServerStatus,
    HostInfo,
    GetParameter,
    GetCmdLineOpts,
    GetLog,
    Inprog,
    Killop,
    KillAnyCursor,
    KillAnySession,
    Fsync,
    Shutdown,
    Backup,
}

impl Action {
    pub fn name(self) -> String {
        let mut name = format!("{self:?}");
        name[..1].make_ascii_lowercase();
        name
    }

    pub(super) fn only_reads(self) -> bool {
        READ.contains(&self) || matches!(self, IndexStats | Validate)
    }
}

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Server,
    Database(&'a str),
    Collection(&'a Namespace),
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Resource::Server => f.write_str("the server"),
            Resource::Database(name) => write!(f, "the database {name}"),
            Resource::Collection(name) => write!(f, "{name}"),
        }
    }
}

type Actions = &'static [Action];

const READ: Actions = &[Find, ChangeStream, CollStats, DbStats, ListCollections, ListIndexes];
const WRITE: Actions = &[
    Insert,
    Update,
    Remove,
    CreateCollection,
    DropCollection,
    RenameCollectionSameDB,
    CreateIndex,
    DropIndex,
];
const DB_ADMIN: Actions = &[
    BypassDocumentValidation,
    CollMod,
    CollStats,
    Compact,
    CreateCollection,
    CreateIndex,
    DbStats,
    DropCollection,
    DropDatabase,
    DropIndex,
    EnableProfiler,
    ListCollections,
    ListIndexes,
    RenameCollectionSameDB,
    Validate,
];
const USER_ADMIN: Actions =
    &[CreateUser, DropUser, GrantRole, RevokeRole, ChangePassword, ChangeCustomData, ViewUser, ViewRole];
const RESTORE: Actions = &[
    BypassDocumentValidation,
    CollMod,
    CreateCollection,
    CreateIndex,
    DropCollection,
    Insert,
    ListCollections,
];
const STATISTICS: Actions = &[CollStats, DbStats, IndexStats];
const MONITOR: Actions =
    &[ServerStatus, HostInfo, GetParameter, GetCmdLineOpts, GetLog, Inprog, ListDatabases];
const MANAGE: Actions = &[Killop, KillAnyCursor, KillAnySession, Fsync, Shutdown];

struct Builtin {
    name: &'static str,
    /// Such a role is in the admin database. The others hold only in the database that they are in.
    is_for_all_databases: bool,
    on_databases: &'static [Actions],
    on_server: &'static [Actions],
    /// Whether it may read the stored keys of users.
    reads_logins: bool,
}

const fn local(name: &'static str, on_databases: &'static [Actions]) -> Builtin {
    Builtin { name, is_for_all_databases: false, on_databases, on_server: &[], reads_logins: false }
}

const fn global(
    name: &'static str,
    on_databases: &'static [Actions],
    on_server: &'static [Actions],
) -> Builtin {
    Builtin { is_for_all_databases: true, on_server, ..local(name, on_databases) }
}

const fn with_logins(role: Builtin) -> Builtin {
    Builtin { reads_logins: true, ..role }
}

static BUILTINS: &[Builtin] = &[
    local("read", &[READ]),
    local("readWrite", &[READ, WRITE]),
    local("dbAdmin", &[DB_ADMIN]),
    local("userAdmin", &[USER_ADMIN]),
    local("dbOwner", &[READ, WRITE, DB_ADMIN, USER_ADMIN]),
    global("readAnyDatabase", &[READ], &[&[ListDatabases]]),
    global("readWriteAnyDatabase", &[READ, WRITE], &[&[ListDatabases]]),
    global("dbAdminAnyDatabase", &[DB_ADMIN], &[&[ListDatabases]]),
    with_logins(global("userAdminAnyDatabase", &[USER_ADMIN], &[&[ListDatabases]])),
    global("clusterMonitor", &[STATISTICS], &[MONITOR]),
    // Its commands are those of replica sets and shards.
    global("clusterManager", &[], &[]),
    global("hostManager", &[&[Compact]], &[MANAGE]),
    global("clusterAdmin", &[STATISTICS, &[Compact, DropDatabase]], &[MONITOR, MANAGE]),
    with_logins(global("backup", &[READ], &[&[Backup, GetParameter, ListDatabases, ServerStatus]])),
    with_logins(global("restore", &[RESTORE, USER_ADMIN], &[&[GetParameter]])),
    with_logins(global(
        "root",
        &[READ, WRITE, DB_ADMIN, USER_ADMIN, STATISTICS],
        &[MONITOR, MANAGE, &[Backup]],
    )),
];

#[derive(Clone)]
pub struct Role {
    builtin: &'static Builtin,
    pub database: Str,
}

impl PartialEq for Role {
    fn eq(&self, other: &Role) -> bool {
        self.builtin.name == other.builtin.name && self.database == other.database
    }
}

impl Role {
    pub fn all_in(database: &Str) -> impl Iterator<Item = Role> {
        let builtins =
            BUILTINS.iter().filter(move |builtin| !builtin.is_for_all_databases || database == "admin");
        builtins.map(|builtin| Role { builtin, database: database.clone() })
    }

    /// Reads a name, which is that of a role in `database`, or `{role, db}`.
    pub fn parse(value: &Value, database: &Str) -> Result<Role> {
        let (name, database) = match value {
            Value::String(name) => (name.clone(), database.clone()),
            Value::Document(fields) => {
                let mut options = Options::new("a role", fields);
                let parts =
                    (options.required("role", Options::string)?, options.required("db", Options::string)?);
                options.finish().map(|()| parts)?
            }
            other => fail!(Code::BAD_VALUE, "a role is a name or {{role, db}}, not {}", other.ty()),
        };
        Namespace::check_database(&database)?;
        Role::all_in(&database)
            .find(|role| name == role.builtin.name)
            .ok_or_else(|| error!(Code::ROLE_NOT_FOUND, "{name}@{database} is not one of the built-in roles"))
    }

    pub fn to_document(&self) -> Document {
        doc! {"role": self.builtin.name, "db": self.database.clone()}
    }

    /// As `$$USER_ROLES` has it.
    pub fn with_id(&self) -> Document {
        let mut fields = doc! {"_id": format!("{}.{}", self.database, self.builtin.name)};
        fields.extend(self.to_document());
        fields
    }

    pub(super) fn reaches(&self, database: &str) -> bool {
        !self.builtin.on_databases.is_empty()
            && (self.builtin.is_for_all_databases || self.database == database)
    }

    pub(super) fn allows(&self, action: Action, resource: Resource) -> bool {
        let is_among = |groups: &[Actions]| groups.iter().any(|group| group.contains(&action));
        match resource {
            Resource::Server => is_among(self.builtin.on_server),
            Resource::Collection(name) if name.holds_logins() && action == Find => self.builtin.reads_logins,
            Resource::Collection(name) if name.is_temporary() => false,
            Resource::Collection(name) => self.allows(action, Resource::Database(&name.database)),
            Resource::Database(name) => self.reaches(name) && is_among(self.builtin.on_databases),
        }
    }

    /// As `connectionStatus` and `rolesInfo` show them.
    pub fn privileges(&self) -> impl Iterator<Item = Document> + use<> {
        let Builtin { is_for_all_databases, on_databases, on_server, .. } = *self.builtin;
        let databases =
            doc! {"db": if is_for_all_databases { "" } else { self.database.as_str() }, "collection": ""};
        let each = [(databases, on_databases), (doc! {"cluster": true}, on_server)].into_iter();
        each.filter(|(_, groups)| !groups.is_empty()).map(|(resource, groups)| {
            let actions: std::collections::BTreeSet<Action> = groups.concat().into_iter().collect();
            doc! {"resource": resource, "actions": actions.into_iter().map(Action::name).collect::<Value>()}
        })
    }
}
