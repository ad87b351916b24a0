//! The flags of `balde serve`, which are spelled as mongod's are.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use balde_server::Compressor;
use clap::ValueEnum;
use clap::builder::BoolishValueParser;

pub const MIN_MEMORY_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  balde serve --dbpath /var/lib/balde --bind_ip_all --auth")]
pub struct Flags {
    /// A mongod configuration file, for whatever no flag or variable gives
    #[arg(long, short = 'f', env = "BALDE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The folder that holds the data. It is made if it does not exist
    #[arg(long, env = "BALDE_DBPATH", default_value = "./balde-data")]
    pub dbpath: PathBuf,

    /// The port for drivers, and for HTTP
    #[arg(long, env = "BALDE_PORT", default_value_t = 27017)]
    pub port: u16,

    /// The addresses to listen on, separated by commas
    #[arg(long = "bind_ip", env = "BALDE_BIND_IP", default_value = "127.0.0.1", value_delimiter = ',')]
    pub bind_ip: Vec<String>,

    /// Listen on every IPv4 address
    #[arg(long = "bind_ip_all", env = "BALDE_BIND_IP_ALL", value_parser = BoolishValueParser::new())]
    pub bind_ip_all: bool,

    /// The memory to stay under, such as 512MB or 4GB [default: a quarter of what there is]
    #[arg(long, env = "BALDE_MEMORY", value_parser = parse_memory)]
    pub memory: Option<usize>,

    /// The most of the log that is kept for change streams to resume from
    #[arg(long = "historySize", env = "BALDE_HISTORY_SIZE", value_name = "SIZE", default_value = "1GB", value_parser = parse_size)]
    pub history_bytes: u64,

    /// For how long it is kept
    #[arg(
        long = "historySeconds",
        env = "BALDE_HISTORY_SECONDS",
        value_name = "SECONDS",
        default_value_t = 86_400
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub history_seconds: u32,

    /// The most connections at a time [default: what memory and open files allow]
    #[arg(long = "maxConns", env = "BALDE_MAX_CONNS", value_name = "COUNT")]
    pub max_connections: Option<usize>,

    /// The compressors that clients may choose among, separated by commas, or "disabled"
    #[arg(
        long = "networkMessageCompressors",
        env = "BALDE_NETWORK_MESSAGE_COMPRESSORS",
        value_name = "NAMES"
    )]
    #[arg(default_value = "snappy,zstd,zlib", value_parser = parse_compressors)]
    pub compressors: Compressors,

    /// Ask clients to log in. Until there is a user, one on this machine may make the first
    #[arg(long, env = "BALDE_AUTH", value_parser = BoolishValueParser::new(), help_heading = "Security")]
    pub auth: bool,

    /// Let in anybody who can connect, even from other machines
    #[arg(long, env = "BALDE_NOAUTH", value_parser = BoolishValueParser::new(), help_heading = "Security")]
    pub noauth: bool,

    /// Whether clients may or must use TLS
    #[arg(
        long = "tlsMode",
        env = "BALDE_TLS_MODE",
        value_name = "MODE",
        default_value = "disabled",
        help_heading = "Security"
    )]
    pub tls_mode: TlsMode,

    /// The server's certificate and its key, in PEM
    #[arg(
        long = "tlsCertificateKeyFile",
        env = "BALDE_TLS_CERTIFICATE_KEY_FILE",
        value_name = "FILE",
        help_heading = "Security"
    )]
    pub tls_certificate_key_file: Option<PathBuf>,

    /// Ask clients for a certificate that one of these has signed
    #[arg(long = "tlsCAFile", env = "BALDE_TLS_CA_FILE", value_name = "FILE", help_heading = "Security")]
    pub tls_ca_file: Option<PathBuf>,

    /// With --tlsCAFile, also let in clients that have no certificate
    #[arg(
        long = "tlsAllowConnectionsWithoutCertificates",
        env = "BALDE_TLS_ALLOW_CONNECTIONS_WITHOUT_CERTIFICATES"
    )]
    #[arg(value_parser = BoolishValueParser::new(), help_heading = "Security")]
    pub tls_allows_no_certificate: bool,

    /// Append the log to this file instead of standard error
    #[arg(long, env = "BALDE_LOGPATH", value_name = "FILE", help_heading = "Logging")]
    pub logpath: Option<PathBuf>,

    /// [default: text on a terminal, and otherwise json]
    #[arg(long = "logFormat", env = "BALDE_LOG_FORMAT", value_name = "FORMAT", help_heading = "Logging")]
    pub log_format: Option<LogFormat>,

    /// Log each command that takes this many milliseconds
    #[arg(long, env = "BALDE_SLOWMS", default_value_t = 100, help_heading = "Logging")]
    pub slowms: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum TlsMode {
    Disabled,
    #[value(name = "allowTLS", alias = "preferTLS")]
    Allow,
    #[value(name = "requireTLS")]
    Require,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone)]
pub struct Compressors(pub Vec<Compressor>);

fn parse_compressors(text: &str) -> Result<Compressors> {
    let names = text.split(',').map(str::trim).filter(|_| text != "disabled");
    let parse =
        |name| Compressor::parse(name).with_context(|| format!("{name:?} is not snappy, zstd or zlib"));
    names.map(parse).collect::<Result<_>>().map(Compressors)
}

fn parse_size(text: &str) -> Result<u64> {
    Ok(parse_size::Config::new().with_binary().parse_size(text)?)
}

fn parse_memory(text: &str) -> Result<usize> {
    let bytes = parse_size(text)? as usize;
    ensure!(bytes >= MIN_MEMORY_BYTES, "balde needs at least {}MB", MIN_MEMORY_BYTES >> 20);
    Ok(bytes)
}
