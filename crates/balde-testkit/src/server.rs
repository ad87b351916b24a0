//! Runs balde or mongod as a process of its own, on a temporary folder and a free loopback port.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bson::doc;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::Client;

/// How long a start or a stop may take.
const PATIENCE: Duration = Duration::from_secs(120);

/// Held from choosing a port until the server listens on it, so that no two servers choose the same.
static STARTING: Mutex<()> = Mutex::new(());

/// A server's executable.
#[derive(Clone, Debug)]
pub enum Program {
    Balde(PathBuf),
    Mongod(PathBuf),
}

impl Program {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Balde(_) => "balde",
            Self::Mongod(_) => "MongoDB",
        }
    }

    fn command(&self, folder: &Path, address: SocketAddr) -> Command {
        let (path, first_argument) = match self {
            Self::Balde(path) => (path, "serve"),
            Self::Mongod(path) => (path, "--nounixsocket"),
        };
        let mut command = Command::new(path);
        command.arg(first_argument).arg("--dbpath").arg(folder);
        command.args(["--port", &address.port().to_string()]);
        command
    }
}

/// A running server, killed when dropped.
pub struct Server {
    // Declared first, so that the process is gone before its folder is removed.
    process: Process,
    program: Program,
    flags: Vec<String>,
    folder: PathBuf,
    _temporary_folder: Option<TempDir>,
}

impl Server {
    /// Starts a server on a new folder, and waits until it answers.
    pub fn start(program: &Program, flags: &[&str]) -> Result<Self> {
        let folder = TempDir::with_prefix("balde-")?;
        let server = Self::start_in(folder.path(), program, flags)?;
        Ok(Self { _temporary_folder: Some(folder), ..server })
    }

    /// Starts a server on the caller's folder. If it exits instead, the error holds its status and its log.
    pub fn start_in(folder: &Path, program: &Program, flags: &[&str]) -> Result<Self> {
        let flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
        let process = Process::start(program, folder, &flags)?;
        Ok(Self { process, program: program.clone(), flags, folder: folder.into(), _temporary_folder: None })
    }

    /// Starts again on the same folder, after [`Self::stop`] or [`Self::kill`]. The port changes.
    pub fn restart(&mut self) -> Result<()> {
        self.process = Process::start(&self.program, &self.folder, &self.flags)?;
        Ok(())
    }

    /// Sends SIGTERM and waits for a successful exit.
    pub fn stop(&mut self) -> Result<()> {
        self.process.ensure_running()?;
        kill_process(Pid::from_child(&self.process.child), Signal::TERM)?;
        self.wait_for_exit()
    }

    /// Fails unless the exit is a successful one.
    pub fn wait_for_exit(&mut self) -> Result<()> {
        let status = poll("the server to stop", || Ok(self.process.child.try_wait()?))?;
        ensure!(status.success(), "the server stopped with {status}:\n{}", self.log()?);
        Ok(())
    }

    /// Sends SIGKILL and waits until the process is gone.
    pub fn kill(&mut self) -> Result<()> {
        self.process.ensure_running()?;
        self.process.child.kill()?;
        self.process.child.wait()?;
        Ok(())
    }

    pub fn connect(&self) -> Result<Client> {
        Client::connect(self.process.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.process.address
    }

    pub fn program(&self) -> &Path {
        let (Program::Balde(path) | Program::Mongod(path)) = &self.program;
        path
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// What the server has printed since it last started.
    pub fn log(&self) -> Result<String> {
        self.process.log()
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.process.child.id()))?.count())
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        status_bytes(&self.process.child, "VmRSS:")
    }

    /// The most memory that the process has had resident since it last started.
    pub fn peak_resident_bytes(&self) -> Result<u64> {
        status_bytes(&self.process.child, "VmHWM:")
    }

    /// How long all threads of the process have run since it last started.
    pub fn cpu_time(&self) -> Result<Duration> {
        // Linux reports these in hundredths of a second, whatever the kernel's own tick.
        const TICK: Duration = Duration::from_millis(10);
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.child.id()))?;
        let (_, after_name) = stat.rsplit_once(')').context("no name in the process's stat")?;
        let user_and_system = after_name.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| Ok(TICK * ticks.parse()?)).sum()
    }
}

/// A size that Linux reports for a running process.
pub fn status_bytes(child: &Child, label: &str) -> Result<u64> {
    let path = format!("/proc/{}/status", child.id());
    let status = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(label));
    let kibibytes = line.with_context(|| format!("no {label} in {path}"))?.trim_end_matches("kB");
    Ok(kibibytes.trim().parse::<u64>()? * 1024)
}

struct Process {
    child: Child,
    address: SocketAddr,
    log: NamedTempFile,
}

impl Process {
    fn start(program: &Program, folder: &Path, flags: &[String]) -> Result<Self> {
        let _starting = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let log = NamedTempFile::with_prefix("balde-log-")?;
        let output = || File::options().append(true).open(log.path());
        let mut command = program.command(folder, address);
        command.args(flags).stdin(Stdio::null()).stdout(output()?).stderr(output()?);
        let child = command.spawn().with_context(|| format!("cannot run {program:?}"))?;

        let (mut process, needs_tls) =
            (Self { child, address, log }, flags.iter().any(|flag| flag == "requireTLS"));
        poll("the server to answer", || {
            process.ensure_running()?;
            let ping = |mut client: Client| {
                if needs_tls { Ok(()) } else { client.run("admin", doc! { "ping": 1 }).map(drop) }
            };
            Ok(Client::connect(address).and_then(ping).ok())
        })?;
        Ok(process)
    }

    fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the server ended with {status}:\n{}", self.log()?),
            None => Ok(()),
        }
    }

    fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.log.path())?).into_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        // A client sees a panic only as a closed connection, so show the cause beside the failure.
        if let Ok(log) = self.log()
            && log.contains("panicked")
        {
            eprintln!("The server's log:\n{log}");
        }
    }
}

fn poll<T>(awaited: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {awaited}");
        thread::sleep(Duration::from_millis(5));
    }
}
