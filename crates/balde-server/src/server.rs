//! Listening, and the life of the server as a whole.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use balde_engine::Database;
use balde_query::{Result, STACK_BYTES};

use crate::admission::Admission;
use crate::connection::Connection;
use crate::cursors::Cursors;

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(60);
/// About what an idle connection takes: its thread, its buffers, and the allocator's pages for it.
const CONNECTION_BYTES: usize = 256 << 10;

pub struct Server {
    pub(crate) database: Arc<Database>,
    pub(crate) cursors: Cursors,
    pub(crate) requests: Arc<Admission>,
    pub(crate) replies: Arc<Admission>,
    max_connections: usize,
    pub(crate) is_stopping: AtomicBool,
    open_connections: AtomicUsize,
    total_connections: AtomicUsize,
}

impl Server {
    /// `memory_bytes` is the whole process's, of which messages and connections take their parts.
    /// Connections also leave some of the process's `open_files` to the database.
    pub fn start(database: Arc<Database>, memory_bytes: usize, open_files: usize) -> io::Result<Arc<Server>> {
        let server = Arc::new(Server {
            database,
            cursors: Cursors::default(),
            requests: Admission::new(memory_bytes / 16),
            replies: Admission::new(memory_bytes / 16),
            max_connections: (memory_bytes / 2 / CONNECTION_BYTES)
                .min(open_files - (open_files / 2).min(512)),
            is_stopping: false.into(),
            open_connections: 0.into(),
            total_connections: 0.into(),
        });
        let weak = Arc::downgrade(&server);
        std::thread::Builder::new().name("housekeeping".into()).spawn(move || {
            loop {
                std::thread::sleep(HOUSEKEEPING_INTERVAL);
                let Some(server) = weak.upgrade() else { break };
                server.cursors.expire();
                if let Err(error) = server.database.expire() {
                    tracing::error!("expiry failed: {error}");
                }
            }
        })?;
        Ok(server)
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
        if self.open_connections.load(Relaxed) >= self.max_connections {
            tracing::warn!("refused {peer}: there are {} connections already", self.max_connections);
            return Ok(());
        }
        let (server, id) = (self.clone(), self.total_connections.fetch_add(1, Relaxed) + 1);
        let serve = move || {
            if let Err(error) = Connection::serve(&server, socket, id) {
                tracing::debug!("the connection from {peer} ended: {error}");
            }
            server.open_connections.fetch_sub(1, Relaxed);
        };
        self.open_connections.fetch_add(1, Relaxed);
        let spawned =
            std::thread::Builder::new().name("connection".into()).stack_size(STACK_BYTES).spawn(serve);
        spawned.map(drop).inspect_err(|_| _ = self.open_connections.fetch_sub(1, Relaxed))
    }

    /// Interrupts queries, refuses further commands, and closes the database.
    pub fn stop(&self) -> Result<()> {
        self.is_stopping.store(true, Relaxed);
        self.cursors.kill_where(|_| true);
        self.database.close()
    }
}
