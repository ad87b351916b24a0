//! Every command, and what a client needs to run it. One that is not here cannot be run.

use balde_query::Result;
use balde_value::Document;

use self::Needs::*;
use super::{
    bulk_write, collections, explain, handshake, indexes, login, operations, read, sessions, statistics,
    status, users, write,
};
use crate::auth::Action::{self, *};
use crate::auth::Resource;
use crate::command::Command;
use crate::metrics::Kind;

/// Returns the fields of the reply, without `ok`.
type Handler = fn(&mut Command) -> Result<Document>;

/// Beside this, a query needs `find` on each collection that it reaches, a write needs the action
/// of each statement on its collection, and giving or taking a role needs that right in the role's database.
#[derive(Clone, Copy)]
pub enum Needs {
    Nothing,
    /// Any user. The command shows or changes only what is that user's, unless it may do more.
    Login,
    OnServer(Action),
    OnDatabase(Action),
    /// The one that the command names.
    OnCollection(Action),
    /// What this function asks for, given the command's options.
    Depending(fn(&Command) -> Result<()>),
}

pub struct Entry {
    /// The first is its own, and the others are older spellings.
    pub names: &'static [&'static str],
    pub needs: Needs,
    pub handler: Handler,
    pub kind: Kind,
    pub is_stable: bool,
}

const fn entry(names: &'static [&'static str], needs: Needs, handler: Handler) -> Entry {
    Entry { names, needs, handler, kind: Kind::Command, is_stable: false }
}

impl Entry {
    /// Part of version 1 of MongoDB's Stable API.
    const fn stable(self) -> Entry {
        Entry { is_stable: true, ..self }
    }

    const fn counted_as(self, kind: Kind) -> Entry {
        Entry { kind, ..self }
    }
}

/// It is searched in order, so the frequent ones come first.
pub static COMMANDS: &[Entry] = &[
    entry(&["find"], OnCollection(Find), read::find).stable().counted_as(Kind::Query),
    entry(&["insert"], OnCollection(Insert), write::insert).stable().counted_as(Kind::Insert),
    entry(&["update"], OnCollection(Update), write::update).stable().counted_as(Kind::Update),
    entry(&["delete"], OnCollection(Remove), write::delete).stable().counted_as(Kind::Delete),
    entry(&["aggregate"], Depending(read::aggregate_needs), read::aggregate).stable(),
    entry(&["getMore"], Login, read::get_more).stable().counted_as(Kind::GetMore),
    entry(&["findAndModify", "findandmodify"], OnCollection(Find), write::find_and_modify).stable(),
    entry(&["bulkWrite"], Login, bulk_write::bulk_write).stable(),
    entry(&["count"], OnCollection(Find), read::count).stable(),
    entry(&["distinct"], OnCollection(Find), read::distinct),
    entry(&["killCursors"], Login, read::kill_cursors).stable(),
    // It needs what the command inside it needs.
    entry(&["explain"], Login, explain::explain).stable(),
    //
    entry(&["hello", "isMaster", "ismaster"], Nothing, handshake::hello).stable(),
    entry(&["ping"], Nothing, handshake::ping).stable(),
    entry(&["buildInfo", "buildinfo"], Nothing, handshake::build_info),
    entry(&["whatsmyuri"], Nothing, handshake::whats_my_uri),
    entry(&["listCommands"], Nothing, handshake::list_commands),
    entry(&["saslStart"], Nothing, login::start).stable(),
    entry(&["saslContinue"], Nothing, login::go_on).stable(),
    entry(&["logout"], Nothing, login::log_out),
    entry(&["connectionStatus"], Nothing, login::status),
    //
    entry(&["startSession"], Login, sessions::start),
    entry(&["refreshSessions"], Login, sessions::refresh).stable(),
    entry(&["endSessions"], Login, sessions::end).stable(),
    entry(&["killSessions"], Login, sessions::end),
    entry(&["killAllSessions"], OnServer(KillAnySession), sessions::kill_all),
    entry(&["commitTransaction", "abortTransaction"], Login, sessions::refuse_transaction).stable(),
    //
    entry(&["create"], OnCollection(CreateCollection), collections::create).stable(),
    entry(&["drop"], OnCollection(DropCollection), collections::drop_collection).stable(),
    entry(&["dropDatabase"], OnDatabase(DropDatabase), collections::drop_database).stable(),
    entry(&["compact"], OnCollection(Compact), collections::compact),
    entry(&["collMod"], OnCollection(CollMod), collections::modify).stable(),
    entry(&["renameCollection"], Depending(collections::rename_needs), collections::rename),
    entry(&["listCollections"], Depending(collections::list_needs), collections::list_collections).stable(),
    entry(&["listDatabases"], Login, collections::list_databases).stable(),
    entry(&["createIndexes"], OnCollection(CreateIndex), indexes::create).stable(),
    entry(&["dropIndexes", "deleteIndexes"], OnCollection(DropIndex), indexes::drop_indexes).stable(),
    entry(&["listIndexes"], OnCollection(ListIndexes), indexes::list).stable(),
    entry(&["dbStats", "dbstats"], OnDatabase(DbStats), statistics::of_database),
    entry(&["collStats", "collstats"], OnCollection(CollStats), statistics::of_collection),
    entry(&["validate"], OnCollection(Validate), statistics::validate),
    //
    entry(&["createUser"], OnDatabase(CreateUser), users::create),
    entry(&["updateUser"], Depending(users::update_needs), users::update),
    entry(&["grantRolesToUser", "revokeRolesFromUser"], Login, users::change_roles),
    entry(&["dropUser"], OnDatabase(DropUser), users::drop_one),
    entry(&["dropAllUsersFromDatabase"], OnDatabase(DropUser), users::drop_all),
    entry(&["usersInfo"], Login, users::describe),
    entry(&["rolesInfo"], OnDatabase(ViewRole), users::describe_roles),
    entry(&["_mergeAuthzCollections"], OnDatabase(CreateUser), users::merge_restored),
    //
    entry(&["serverStatus"], OnServer(ServerStatus), status::server),
    entry(&["hostInfo"], OnServer(HostInfo), status::host),
    entry(&["getParameter"], OnServer(GetParameter), status::parameters),
    entry(&["getCmdLineOpts"], OnServer(GetCmdLineOpts), status::command_line),
    entry(&["getLog"], OnServer(GetLog), status::log),
    entry(&["profile"], OnDatabase(EnableProfiler), operations::profile),
    entry(&["currentOp"], Login, operations::current),
    entry(&["killOp"], Login, operations::kill),
    entry(&["baldeBackup"], OnServer(Backup), operations::backup),
    entry(&["fsync"], OnServer(Fsync), operations::fsync),
    entry(&["shutdown"], OnServer(Shutdown), operations::shut_down),
];

pub fn find(name: &str) -> Option<&'static Entry> {
    COMMANDS.iter().find(|entry| entry.names.contains(&name))
}

impl Needs {
    pub fn check(self, command: &Command) -> Result<()> {
        let rights = &command.rights;
        match self {
            Nothing => Ok(()),
            Login => rights.require_login(),
            OnServer(action) => rights.require(action, Resource::Server),
            OnDatabase(action) => rights.require(action, Resource::Database(&command.database_name)),
            OnCollection(action) => {
                rights.require_login().and_then(|()| command.require(&[action], &command.namespace()?))
            }
            Depending(check) => rights.require_login().and_then(|()| check(command)),
        }
    }
}
