//! `balde serve`.

mod config;
mod flags;
mod memory;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use balde_engine::{Config, Database};
use balde_server::{Server, Settings, Tls, TlsFiles};
use clap::{ArgMatches, Command, FromArgMatches};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

pub use self::flags::Flags;
use self::flags::{LogFormat, TlsMode};

/// The command line read again, over the configuration file. Also the file's keys that are not used.
fn with_config(flags: &Flags, mut program: Command) -> Result<(ArgMatches, Vec<String>)> {
    let mut unused = Vec::new();
    if let Some(path) = &flags.config {
        let serve = program.find_subcommand_mut("serve").context("there is no such command")?;
        (*serve, unused) =
            config::apply(path, serve.clone()).with_context(|| format!("cannot use {}", path.display()))?;
    }
    Ok((program.get_matches().remove_subcommand().context("there is no command")?.1, unused))
}

fn start_logging(flags: &Flags) -> Result<()> {
    let writer = match &flags.logpath {
        Some(path) => {
            let file = File::options().create(true).append(true).open(path);
            BoxMakeWriter::new(file.with_context(|| format!("cannot write the log to {}", path.display()))?)
        }
        None => BoxMakeWriter::new(io::stderr),
    };
    let (logger, is_terminal) = (
        tracing_subscriber::fmt().with_writer(writer).with_target(false),
        flags.logpath.is_none() && io::stderr().is_terminal(),
    );
    match flags.log_format.unwrap_or(if is_terminal { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
    Ok(())
}

fn load_tls(flags: &Flags) -> Result<Option<Tls>> {
    let (own, clients) = (flags.tls_certificate_key_file.as_deref(), flags.tls_ca_file.as_deref());
    ensure!(
        clients.is_some() || !flags.tls_allows_no_certificate,
        "--tlsAllowConnectionsWithoutCertificates needs --tlsCAFile"
    );
    if flags.tls_mode == TlsMode::Disabled {
        ensure!(
            own.or(clients).is_none(),
            "a file for TLS is given, so --tlsMode must be requireTLS or allowTLS"
        );
        return Ok(None);
    }
    let own = own.context("--tlsMode needs --tlsCertificateKeyFile")?;
    let files = TlsFiles { own, clients: clients.map(|path| (path, flags.tls_allows_no_certificate)) };
    let names =
        [Some(own), clients].into_iter().flatten().map(|path| path.display().to_string()).collect::<Vec<_>>();
    Tls::load(&files, flags.tls_mode == TlsMode::Require)
        .map(Some)
        .map_err(|cause| anyhow!("cannot use {} for TLS: {cause}", names.join(" and ")))
}

/// For each host to listen on, the addresses that it stands for.
fn addresses(flags: &Flags) -> Result<Vec<Vec<SocketAddr>>> {
    let hosts = flags
        .bind_ip
        .iter()
        .map(|host| if flags.bind_ip_all || host == "*" { "0.0.0.0" } else { host.trim() });
    let resolve = |host| {
        (host, flags.port)
            .to_socket_addrs()
            .map(Vec::from_iter)
            .with_context(|| format!("cannot listen on {host}"))
    };
    let mut addresses = hosts.map(resolve).collect::<Result<Vec<_>>>()?;
    addresses.dedup();
    Ok(addresses)
}

/// `program` is the whole command line's parser.
pub fn run(flags: &Flags, program: Command) -> Result<()> {
    let (matches, unused_keys) = with_config(flags, program)?;
    let mut flags = Flags::from_arg_matches(&matches)?;
    let outranks = |a, b| matches.value_source(a) > matches.value_source(b);
    flags.bind_ip_all &= !outranks("bind_ip", "bind_ip_all");
    (flags.auth, flags.noauth) = (
        flags.auth && !(flags.noauth && outranks("noauth", "auth")),
        flags.noauth && !(flags.auth && outranks("auth", "noauth")),
    );
    ensure!(!(flags.auth && flags.noauth), "--auth and --noauth are both set; choose one");
    let (addresses, tls) = (addresses(&flags)?, load_tls(&flags)?);
    let is_open = !flags.auth && addresses.iter().flatten().any(|address| !address.ip().is_loopback());
    ensure!(
        flags.noauth || !is_open,
        "other machines could connect and do anything: give --auth to ask for logins, or --noauth to allow that"
    );
    let memory_bytes = flags
        .memory
        .map_or_else(memory::default_limit, Ok)
        .context("cannot tell how much memory there is; give --memory")?;
    memory::return_at_once_if_tight(memory_bytes);
    start_logging(&flags)?;
    let warnings = [
        is_open.then(|| "anybody who can connect can read and change all data; see --auth".to_string()),
        (!unused_keys.is_empty())
            .then(|| format!("these keys of the configuration are not used: {}", unused_keys.join(", "))),
    ];
    let warnings: Vec<String> =
        warnings.into_iter().flatten().inspect(|warning| tracing::warn!("{warning}")).collect();

    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let (stop, open_files) = (signals.handle(), rlimit::increase_nofile_limit(u64::MAX)? as usize);
    let command_line = config::describe(&matches, &flags);
    let settings = Settings {
        // Some files are left for the database.
        max_connections: flags
            .max_connections
            .unwrap_or(usize::MAX)
            .min(open_files - (open_files / 2).min(512)),
        requires_login: flags.auth,
        compressors: flags.compressors.0,
        slow_ms: flags.slowms,
        host: format!(
            "{}:{}",
            sysinfo::System::host_name().unwrap_or_else(|_| "localhost".into()),
            flags.port
        ),
        command_line,
        on_shutdown: Box::new(move || stop.close()),
        memory_bytes,
        tls,
        warnings,
    };
    let mut config = Config::for_memory(memory_bytes);
    (config.limits.history_bytes, config.limits.history_ms) =
        (flags.history_bytes, i64::from(flags.history_seconds) * 1000);
    let server = Database::open(&flags.dbpath, config)
        .and_then(|database| Server::start(database, settings))
        .map_err(|error| anyhow!(error.message))?;
    for choices in &addresses {
        let listener =
            TcpListener::bind(&choices[..]).with_context(|| format!("cannot listen on {choices:?}"))?;
        tracing::info!("listening on mongodb://{}", server.listen(listener)?);
    }
    tracing::info!(
        "the data is in {}, and the memory limit is {} MB",
        flags.dbpath.display(),
        memory_bytes >> 20
    );
    let watched = Arc::downgrade(&server);
    std::thread::Builder::new().name("memory".into()).spawn(move || memory::return_while_idle(watched))?;

    signals.forever().next();
    tracing::info!("stopping");
    server.stop().map_err(|error| anyhow!(error.message))?;
    tracing::info!("stopped cleanly");
    Ok(())
}
