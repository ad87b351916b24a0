//! Listening, and the life of the server as a whole.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use balde_engine::Database;
use balde_query::{Code, Result, STACK_BYTES, error};
use balde_value::Document;
use parking_lot::Mutex;

use crate::admission::Admission;
use crate::auth::Users;
use crate::connection::Connection;
use crate::cursors::Cursors;
use crate::metrics::Metrics;
use crate::operation::Operation;
use crate::{Compressor, Tls};

pub const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(60);
const ROLLUP_INTERVAL: Duration = Duration::from_secs(1);
/// The thread that stores rollups rests so many times as long as it worked.
const ROLLUP_REST: u32 = 4;
/// About what an idle connection takes: its thread, its buffers, and the allocator's pages for it.
const CONNECTION_BYTES: usize = 256 << 10;

pub struct Settings {
    /// The whole process's, of which messages and connections take their parts.
    pub memory_bytes: usize,
    /// There may be fewer, for lack of memory.
    pub max_connections: usize,
    pub requires_login: bool,
    pub tls: Option<Tls>,
    pub compressors: Vec<Compressor>,
    /// A command that takes this long is logged.
    pub slow_ms: u64,
    /// The host and the port, as reports name the server.
    pub host: String,
    /// The reply to `getCmdLineOpts`.
    pub command_line: Document,
    /// What mongosh shows as it connects.
    pub warnings: Vec<String>,
    /// Called by the command `shutdown`. It should lead to [`Server::stop`].
    pub on_shutdown: Box<dyn Fn() + Send + Sync>,
}

pub struct Server {
    pub(crate) settings: Settings,
    pub(crate) database: Arc<Database>,
    pub(crate) users: Users,
    pub(crate) cursors: Cursors,
    pub(crate) metrics: Metrics,
    pub(crate) requests: Arc<Admission>,
    pub(crate) replies: Arc<Admission>,
    pub(crate) started: Instant,
    pub(crate) started_ms: i64,
    pub(crate) slow_ms: AtomicU64,
    pub(crate) is_stopping: AtomicBool,
    connections: Mutex<BTreeMap<u64, Arc<Connection>>>,
}

impl Server {
    pub fn start(database: Arc<Database>, mut settings: Settings) -> Result<Arc<Server>> {
        settings.max_connections = settings.max_connections.min(settings.memory_bytes / 2 / CONNECTION_BYTES);
        let server = Arc::new(Server {
            users: Users::load(&database)?,
            cursors: Cursors::default(),
            metrics: Metrics::default(),
            requests: Admission::new(settings.memory_bytes / 16),
            replies: Admission::new(settings.memory_bytes / 16),
            started: Instant::now(),
            started_ms: database.now_ms(),
            slow_ms: settings.slow_ms.into(),
            is_stopping: false.into(),
            connections: Mutex::default(),
            settings,
            database,
        });
        server.repeat(
            "housekeeping",
            |server| {
                server.cursors.expire();
                if let Err(error) = server.database.expire() {
                    tracing::error!("expiry failed: {error}");
                }
                HOUSEKEEPING_INTERVAL
            },
            HOUSEKEEPING_INTERVAL,
        )?;
        server.repeat(
            "rollups",
            |server| {
                let started = Instant::now();
                match server.database.refresh_rollups() {
                    Ok(is_behind) => {
                        (started.elapsed() * ROLLUP_REST).max(ROLLUP_INTERVAL * u32::from(!is_behind))
                    }
                    Err(error) => {
                        tracing::error!("{error}");
                        ROLLUP_INTERVAL.max(started.elapsed() * ROLLUP_REST)
                    }
                }
            },
            ROLLUP_INTERVAL,
        )?;
        Ok(server)
    }

    /// Runs `job` on a thread of its own after a `pause`. It returns the next pause.
    fn repeat(
        self: &Arc<Server>,
        name: &str,
        job: fn(&Server) -> Duration,
        mut pause: Duration,
    ) -> Result<()> {
        let weak = Arc::downgrade(self);
        let spawned =
            std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(move || {
                loop {
                    std::thread::sleep(pause);
                    let Some(server) = weak.upgrade().filter(|server| !server.is_stopping.load(Relaxed))
                    else {
                        break;
                    };
                    pause = job(&server);
                }
            });
        spawned.map(drop).map_err(|cause| error!(Code::INTERNAL, "cannot start a thread: {cause}"))
    }

    /// Serves clients on `listener` for as long as the process runs.
    pub fn listen(self: &Arc<Server>, listener: TcpListener) -> io::Result<SocketAddr> {
        let (address, server) = (listener.local_addr()?, self.clone());
        std::thread::Builder::new().name("listen".into()).spawn(move || {
            loop {
                if let Err(error) = server.accept(&listener) {
                    tracing::warn!("a connection could not be accepted: {error}");
                    // The likely cause is a lack of file descriptors, which takes time to pass.
                    std::thread::sleep(Duration::from_millis(50));
                }
            }
        })?;
        Ok(address)
    }

    fn accept(self: &Arc<Server>, listener: &TcpListener) -> io::Result<()> {
        let (socket, peer) = listener.accept()?;
        let (mut connections, limit) = (self.connections.lock(), self.settings.max_connections);
        if connections.len() >= limit {
            self.metrics.refused_connections.inc();
            tracing::warn!(client = %peer, "refused a connection: there are {limit} already");
            return Ok(());
        }
        let id = self.metrics.connections.inc() + 1;
        let connection = Arc::new(Connection::new(self.clone(), id, socket, peer));
        let served = connection.clone();
        let serve = move || {
            match served.serve() {
                Err(error) if matches!(error.kind(), io::ErrorKind::Other | io::ErrorKind::InvalidData) => {
                    tracing::warn!(client = %peer, "closed a connection: {error}")
                }
                _ => {}
            }
            served.server.connections.lock().remove(&id);
        };
        std::thread::Builder::new().name("connection".into()).stack_size(STACK_BYTES).spawn(serve)?;
        connections.insert(id, connection);
        Ok(())
    }

    pub(crate) fn connections(&self) -> Vec<Arc<Connection>> {
        self.connections.lock().values().cloned().collect()
    }

    pub(crate) fn operations(&self) -> impl Iterator<Item = Arc<Operation>> {
        self.connections().into_iter().filter_map(|connection| connection.operation.lock().clone())
    }

    /// How many requests there have been, unless one is being answered now.
    pub fn requests_if_idle(&self) -> Option<u64> {
        self.operations().next().is_none().then(|| self.metrics.requests.get())
    }

    pub(crate) fn is_healthy(&self) -> bool {
        !self.is_stopping.load(Relaxed) && self.database.check_writable().is_ok()
    }

    /// That of the last commit, or of the start if there has been none since.
    pub(crate) fn cluster_time(&self) -> u64 {
        self.database.cluster_time(None).max(((self.started_ms / 1000) as u64) << 32)
    }

    /// Interrupts queries, refuses further commands, and closes the database.
    pub fn stop(&self) -> Result<()> {
        self.is_stopping.store(true, Relaxed);
        self.cursors.kill_where(|_| true);
        self.database.close()
    }
}
