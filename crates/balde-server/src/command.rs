//! A command on its way through the server, and the options that any command may carry.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use aws_lc_rs::digest;
use balde_engine::{Database, Namespace};
use balde_query::{Code, Context, Options, Result, ensure, error, fail};
use balde_value::{Document, Str, Value};

use crate::Server;
use crate::auth::{Action, Owner, Resource, Rights};
use crate::connection::Connection;
use crate::metrics::Kind;
use crate::operation::Operation;
use crate::wire::Request;

pub type SessionId = [u8; 16];

pub struct Command<'a> {
    pub connection: &'a Arc<Connection>,
    pub operation: Arc<Operation>,
    pub rights: Rights,
    pub name: Str,
    /// The value of the field that names the command.
    pub target: Value,
    pub database_name: Str,
    /// The command's own options, which its handler must finish.
    pub options: Options,
    pub documents: Option<Vec<&'a [u8]>>,
    pub session: Option<SessionId>,
    pub txn_number: Option<i64>,
    pub time_limit: Option<Duration>,
    /// Whether a write must be on disk before it is acknowledged.
    pub is_durable: bool,
    /// Whether a read may see only what is on disk.
    pub reads_durable: bool,
    /// Whether only the commands of MongoDB's Stable API may run.
    pub is_strict: bool,
    /// Set if the reply's cursor stays open.
    pub has_open_cursor: bool,
    pub operation_time: Cell<Option<u64>>,
    /// That of the query that was run, which knows how much it read.
    pub context: Option<Arc<Context>>,
    /// Where a handler can write fields of the reply itself, ahead of those that it returns.
    pub reply: &'a mut Vec<u8>,
}

/// The same `lsid` is another session for each user, so that none can reach another's.
pub fn parse_session(lsid: &Document, owner: Owner) -> Result<SessionId> {
    let mut options = Options::new("lsid", lsid);
    let id = options.required("id", Options::uuid)?;
    options.take("uid");
    options.finish()?;
    let mixed = owner.map(|owner| digest::digest(&digest::SHA256, [owner, id].as_flattened()));
    Ok(mixed.map_or(id, |mixed| std::array::from_fn(|index| mixed.as_ref()[index])))
}

fn parse_write_concern(concern: &Document) -> Result<bool> {
    let mut options = Options::new("writeConcern", concern);
    let (members, journal, fsync) = (options.take("w"), options.bool("j")?, options.flag("fsync")?);
    // With one node there is nobody to wait for.
    ["wtimeout", "provenance"].into_iter().for_each(|name| drop(options.take(name)));
    options.finish()?;
    match (members.as_exact_i64(), members.as_str()) {
        _ if members.is_nullish() => Ok(true),
        (_, Some("majority")) => Ok(true),
        (Some(0), _) => Ok(fsync || journal == Some(true)),
        (Some(1), _) => Ok(fsync || journal != Some(false)),
        _ => fail!(
            Code::BAD_VALUE,
            "this server is one node, so w must be 0, 1 or \"majority\", not {members}"
        ),
    }
}

fn parse_read_concern(concern: &Document) -> Result<bool> {
    let mut options = Options::new("readConcern", concern);
    let level = options.string("level")?;
    // Every read sees every write that was acknowledged before it.
    ["afterClusterTime", "provenance"].into_iter().for_each(|name| drop(options.take(name)));
    options.refuse(&["atClusterTime"])?;
    options.finish()?;
    match level.as_deref() {
        None | Some("local" | "available") => Ok(false),
        Some("majority" | "linearizable") => Ok(true),
        Some("snapshot") => {
            fail!(Code::NOT_SUPPORTED, "balde does not support the read concern \"snapshot\"")
        }
        Some(other) => fail!(Code::FAILED_TO_PARSE, "{other:?} is not a level of read concern"),
    }
}

impl<'a> Command<'a> {
    pub fn new(
        connection: &'a Arc<Connection>,
        kind: Kind,
        request: Request<'a>,
        reply: &'a mut Vec<u8>,
    ) -> Result<Command<'a>> {
        let name = request.body.first().map(|(name, _)| name.clone()).unwrap_or_default();
        let mut options = Options::new(&name, &request.body);
        let target = options.take(&name);
        let database_name = options.string("$db")?.ok_or_else(|| error!(40571, "a command needs '$db'"))?;
        Namespace::check_database(&database_name)?;

        let is_transaction =
            ["startTransaction", "autocommit"].iter().any(|name| !options.take(name).is_missing());
        ensure!(
            !is_transaction,
            Code::ILLEGAL_OPERATION,
            "balde does not support multi-document transactions"
        );
        let rights = connection.rights();
        let session =
            options.document("lsid")?.map(|lsid| parse_session(&lsid, rights.owner())).transpose()?;
        let txn_number = options.count("txnNumber")?.map(|number| number as i64);
        ensure!(txn_number.is_none() || session.is_some(), Code::INVALID_OPTIONS, "txnNumber needs an lsid");
        let (version, is_strict) = (options.string("apiVersion")?, options.bool("apiStrict")?);
        // Nothing that balde has is deprecated.
        let has_parameters = is_strict.or(options.bool("apiDeprecationErrors")?).is_some();
        ensure!(
            version.is_some() || !has_parameters,
            4886600,
            "apiStrict and apiDeprecationErrors need an apiVersion"
        );
        ensure!(
            version.is_none_or(|version| version == "1"),
            Code::API_VERSION_ERROR,
            "apiVersion must be \"1\""
        );
        let time_limit = options.count("maxTimeMS")?.filter(|&ms| ms > 0);
        ensure!(
            time_limit.is_none_or(|ms| ms <= i32::MAX as usize),
            Code::BAD_VALUE,
            "maxTimeMS is out of range"
        );
        // None of these can change what a single node does.
        for name in ["$readPreference", "$clusterTime", "comment"] {
            options.take(name);
        }
        let operation = Arc::new(Operation {
            id: (connection.server.metrics.requests.inc() % i32::MAX as u64) as i32 + 1,
            database_name: database_name.clone(),
            rights: rights.clone(),
            started: Instant::now(),
            body: request.body,
            is_killed: false.into(),
            kind,
            session,
        });
        Ok(Command {
            is_strict: is_strict == Some(true),
            has_open_cursor: false,
            operation_time: Cell::new(None),
            context: None,
            is_durable: options.document("writeConcern")?.as_ref().map_or(Ok(true), parse_write_concern)?,
            reads_durable: options.document("readConcern")?.as_ref().map_or(Ok(false), parse_read_concern)?,
            time_limit: time_limit.map(|ms| Duration::from_millis(ms as u64)),
            documents: request.documents,
            operation,
            rights,
            connection,
            name,
            target,
            database_name,
            options,
            session,
            txn_number,
            reply,
        })
    }

    pub fn database(&self) -> &'a Arc<Database> {
        &self.connection.server.database
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.time_limit.map(|limit| self.operation.started + limit)
    }

    pub fn server(&self) -> &'a Server {
        &self.connection.server
    }

    /// For one query or write of this command's user.
    pub fn new_context(&self) -> Context {
        let mut context = self.database().context();
        if let Rights::Of(user) = &self.rights {
            context.user_roles = user.roles.iter().map(|role| role.with_id().into()).collect();
        }
        context
    }

    /// Unlike a query, a write goes on if its client leaves: one with `w: 0` never waits.
    pub fn write_context(&mut self) -> Arc<Context> {
        let (context, operation) = (self.new_context(), self.operation.clone());
        context.watch(self.deadline(), Some(Arc::new(move || operation.is_killed.load(Relaxed))));
        self.context.insert(Arc::new(context)).clone()
    }

    pub fn require(&self, actions: &[Action], name: &Namespace) -> Result<()> {
        actions.iter().try_for_each(|&action| self.rights.require(action, Resource::Collection(name)))
    }

    pub fn check_admin(&self) -> Result<()> {
        ensure!(
            self.database_name == "admin",
            Code::UNAUTHORIZED,
            "{} runs only on the admin database",
            self.name
        );
        Ok(())
    }

    /// The collection that the command names.
    pub fn namespace(&self) -> Result<Namespace> {
        match &self.target {
            Value::String(collection) => Namespace::new(&self.database_name, collection),
            other => fail!(
                Code::INVALID_NAMESPACE,
                "{} takes the name of a collection, not {}",
                self.name,
                other.ty()
            ),
        }
    }
}
