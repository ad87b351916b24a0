//! What a connection's first bytes say that it is: TLS or not, and MongoDB's protocol or HTTP.

use std::error::Error;
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::wire::{HEADER_BYTES, Header};

const TLS_HANDSHAKE: u8 = 0x16;
/// How long a client may pause in a TLS handshake or an HTTP request.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub struct Tls {
    config: Arc<ServerConfig>,
    is_required: bool,
}

pub struct TlsFiles<'a> {
    /// The certificate, its chain and its key, in PEM.
    pub own: &'a Path,
    /// Who may sign the certificates of clients, and whether a client can do without one.
    pub clients: Option<(&'a Path, bool)>,
}

impl Tls {
    pub fn load(files: &TlsFiles, is_required: bool) -> Result<Tls, Box<dyn Error + Send + Sync>> {
        let certificates = |path| CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut verifier = WebPkiClientVerifier::no_client_auth();
        if let Some((path, are_optional)) = files.clients {
            let mut roots = RootCertStore::empty();
            certificates(path)?.into_iter().try_for_each(|root| roots.add(root))?;
            let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            verifier = if are_optional { builder.allow_unauthenticated() } else { builder }.build()?;
        }
        let key = PrivateKeyDer::from_pem_file(files.own)
            .map_err(|_| "there is no unencrypted private key in PEM beside the certificate");
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier);
        Ok(Tls { config: config.with_single_cert(certificates(files.own)?, key?)?.into(), is_required })
    }

    pub(crate) fn mode(&self) -> &'static str {
        if self.is_required { "requireTLS" } else { "allowTLS" }
    }
}

pub trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

pub type Stream<'a> = BufReader<Box<dyn Duplex + 'a>>;

/// The stream to talk on, and the first bytes that came on it.
pub fn open<'a>(
    mut socket: &'a TcpStream,
    tls: Option<&Tls>,
) -> io::Result<(Stream<'a>, [u8; HEADER_BYTES])> {
    let mut first = [0; HEADER_BYTES];
    socket.read_exact(&mut first)?;
    // A message's size can begin with the same byte as a handshake.
    match (tls, first[0] == TLS_HANDSHAKE && Header::parse(&first).is_none()) {
        (Some(tls), true) => {
            let mut session = ServerConnection::new(tls.config.clone()).map_err(io::Error::other)?;
            session.read_tls(&mut &first[..])?;
            socket.set_read_timeout(Some(PATIENCE))?;
            session.complete_io(&mut socket)?;
            socket.set_read_timeout(None)?;
            let mut stream: Stream = BufReader::new(Box::new(StreamOwned::new(session, socket)));
            stream.read_exact(&mut first).map(|()| (stream, first))
        }
        (None, true) => Err(io::Error::other("the client speaks TLS, which needs --tlsMode")),
        (Some(Tls { is_required: true, .. }), false) => {
            Err(io::Error::other("the client does not speak TLS"))
        }
        _ => Ok((BufReader::new(Box::new(socket)), first)),
    }
}
