//! `balde serve`. Its flags are spelled as mongod's are.

use std::net::TcpListener;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use balde_engine::{Config, Database};
use balde_server::Server;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

const MIN_MEMORY_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that holds the data. It is made if it does not exist
    #[arg(long, default_value = "./balde-data")]
    dbpath: PathBuf,

    #[arg(long, default_value_t = 27017)]
    port: u16,

    /// The addresses to listen on, separated by commas
    #[arg(long = "bind_ip", default_value = "127.0.0.1", value_delimiter = ',')]
    bind_ip: Vec<String>,

    /// The memory to stay under, such as 512MB or 4GB [default: a quarter of what there is]
    #[arg(long, value_parser = parse_memory)]
    memory: Option<usize>,
}

fn parse_memory(text: &str) -> Result<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text)? as usize;
    ensure!(bytes >= MIN_MEMORY_BYTES, "balde needs at least {}MB", MIN_MEMORY_BYTES >> 20);
    Ok(bytes)
}

/// A quarter of the machine's memory, or of the limit of the cgroup that the server runs in.
fn default_memory() -> Result<usize> {
    let mut system = sysinfo::System::new()?;
    system.refresh_memory();
    let own = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), false);
        system.process(pid)?.cgroup_limits()
    });
    let limits = [own, system.cgroup_limits()].into_iter().flatten().map(|limits| limits.total_memory);
    Ok((limits.fold(system.total_memory(), u64::min) as usize / 4).max(MIN_MEMORY_BYTES))
}

/// The allocator keeps freed memory for a while, which took a 128 MB server up to 168 MB during a
/// load. Returning it at once prevents that but can halve the load rate, so larger budgets do not.
#[allow(unsafe_code)]
fn return_memory_at_once_if_tight(memory_bytes: usize) {
    if memory_bytes < 512 << 20 {
        // SAFETY: the call is not thread-safe, and no thread that allocates has been started yet.
        unsafe { libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_purge_delay, 0) };
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let memory = arguments
        .memory
        .map_or_else(default_memory, Ok)
        .context("cannot tell how much memory there is; give --memory")?;
    return_memory_at_once_if_tight(memory);
    let database = Database::open(&arguments.dbpath, Config::for_memory(memory))
        .map_err(|error| anyhow!(error.message))?;

    let server = Server::start(database, memory, rlimit::increase_nofile_limit(u64::MAX)? as usize)?;
    for host in &arguments.bind_ip {
        let (host, port) = (host.trim(), arguments.port);
        let listener = TcpListener::bind((host, port))
            .with_context(|| format!("cannot listen on {host} port {port}"))?;
        tracing::info!("listening on mongodb://{}", server.listen(listener)?);
    }
    tracing::info!(
        "the data is in {}, and the memory limit is {} MB",
        arguments.dbpath.display(),
        memory >> 20
    );

    signals.forever().next();
    tracing::info!("stopping");
    server.stop().map_err(|error| anyhow!(error.message))?;
    tracing::info!("stopped cleanly");
    Ok(())
}
