//! HTTP on the server's own port: one request, one response.

use std::io::{self, BufRead, Read, Write};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

use crate::Server;
use crate::auth::{Action, Resource, Rights, UserName};
use crate::transport::Stream;

const MAX_REQUEST_BYTES: u64 = 16 << 10;
const TEXT: &str = "text/plain; charset=utf-8";

pub fn starts(first: &[u8]) -> bool {
    ["GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "OPTIONS "]
        .iter()
        .any(|method| first.starts_with(method.as_bytes()))
}

/// The rights of the user of the admin database whose password the header holds.
fn rights(server: &Server, authorization: &[u8]) -> Option<Rights> {
    let (scheme, encoded) = str::from_utf8(authorization).ok()?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64.decode(encoded).ok()?).ok()?;
    let (name, password) = decoded.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    let user = server.users.get(&UserName { database: "admin".into(), user: name.into() });
    let user = user.filter(|user| user.credentials.last().is_some_and(|keys| keys.is_for(name, password)));
    user.or_else(|| {
        server.metrics.failed_logins.inc();
        tracing::info!(user = name, "a login over HTTP failed");
        None
    })
    .map(Rights::Of)
}

/// The status, the type of the body, and the body.
fn respond(server: &Server, request: &httparse::Request) -> (&'static str, &'static str, String) {
    let plain = |status, text: &str| (status, TEXT, format!("{text}\n"));
    if !matches!(request.method, Some("GET" | "HEAD")) {
        return plain("405 Method Not Allowed", "only GET and HEAD are served");
    }
    match request.path.and_then(|path| path.split('?').next()) {
        // The cause is in the log. It can name files, and anybody may ask here.
        Some("/healthz") if server.is_healthy() => plain("200 OK", "ok"),
        Some("/healthz") => plain("503 Service Unavailable", "the server cannot take writes"),
        Some("/metrics") => {
            let header =
                request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("Authorization"));
            match if server.settings.requires_login {
                header.and_then(|header| rights(server, header.value))
            } else {
                Some(Rights::Everything)
            } {
                None => plain("401 Unauthorized", "log in as a user of the admin database"),
                Some(rights) if !rights.allows(Action::ServerStatus, Resource::Server) => {
                    plain("403 Forbidden", "this needs a role such as clusterMonitor")
                }
                Some(_) => ("200 OK", crate::metrics::CONTENT_TYPE, crate::metrics::to_text(server)),
            }
        }
        _ => plain("404 Not Found", "This is balde. It serves /healthz and /metrics, and MongoDB's drivers."),
    }
}

/// `first` is what has been read of the request.
pub fn serve(server: &Server, stream: &mut Stream, first: &[u8]) -> io::Result<()> {
    let (mut head, mut rest) = (first.to_vec(), stream.by_ref().take(MAX_REQUEST_BYTES));
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && rest.read_until(b'\n', &mut head)? > 0 {}
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let (status, kind, body) = match request.parse(&head) {
        Ok(httparse::Status::Complete(_)) => respond(server, &request),
        _ => ("400 Bad Request", TEXT, "the request is malformed or too large\n".into()),
    };
    let challenge =
        if status.starts_with("401") { "WWW-Authenticate: Basic realm=\"balde\"\r\n" } else { "" };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n{challenge}\r\n{}",
        body.len(),
        if request.method == Some("HEAD") { "" } else { &body }
    );
    stream.get_mut().write_all(response.as_bytes()).and_then(|()| stream.get_mut().flush())
}
