//! Flags, variables, the configuration file, and TLS.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use balde_testkit::Server;
use bson::doc;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;

use crate::support::{balde, driver, http_get};

fn text(path: &Path) -> &str {
    path.to_str().expect("temporary paths are UTF-8")
}

fn refusal_to_start(flags: &[&str]) -> String {
    Server::start(&balde(), flags).err().expect("the server should not start").to_string()
}

#[test]
fn other_machines_are_not_let_in_by_accident() {
    for flags in [&["--bind_ip", "0.0.0.0"][..], &["--bind_ip_all"], &["--bind_ip", "127.0.0.1,::"]] {
        assert!(refusal_to_start(flags).contains("--noauth"), "{flags:?}");
    }
    assert!(refusal_to_start(&["--auth", "--noauth"]).contains("both"));
}

#[test]
fn a_flag_outranks_the_file_and_unused_keys_are_named() -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("mongod.conf");
    let keys = "net:\n  port: 1\n  maxIncomingConnections: 77\nstorage:\n  wiredTiger.engineConfig.cacheSizeGB: 0.5\n";
    fs::write(&file, format!("{keys}operationProfiling: {{slowOpThresholdMs: 250}}\n"))?;
    let server = Server::start(&balde(), &["--config", text(&file)])?;
    assert!(server.log()?.contains("storage.wiredTiger.engineConfig.cacheSizeGB"));
    let mut client = server.connect()?;
    assert_eq!(client.run("admin", doc! { "profile": -1 })?.get_i32("slowms")?, 250);
    let options = client.run("admin", doc! { "getCmdLineOpts": 1 })?;
    let net = options.get_document("parsed")?.get_document("net")?;
    assert_eq!(
        (net.get_i32("port")?, net.get_i32("maxIncomingConnections")?),
        (server.address().port().into(), 77)
    );

    fs::write(&file, "security:\n  authorization: enabled\n")?;
    let server = Server::start(&balde(), &["--config", text(&file)])?;
    assert_eq!(http_get(&server, "/metrics", "")?.0, 401);
    let server = Server::start(&balde(), &["--config", text(&file), "--noauth"])?;
    assert_eq!(http_get(&server, "/metrics", "")?.0, 200);
    fs::write(&file, "net:\n  bindIpAll: true\n")?;
    let server = Server::start(&balde(), &["--config", text(&file), "--bind_ip", "127.0.0.1"])?;
    assert!(!server.log()?.contains("0.0.0.0"));
    for (contents, named) in [
        ("net:\n  bindIpAll: true\nsecurity:\n  authorization: disabled\n", "--noauth"),
        ("security:\n  keyFile: /key\n", "security.keyFile"),
        ("security:\n  authorization: on\n", "security.authorization"),
        ("net:\n  tls:\n    CRLFile: /list\n", "net.tls.CRLFile"),
        ("setParameter:\n  enableLocalhostAuthBypass: false\n", "enableLocalhostAuthBypass"),
        ("net:\n  maxIncomingConnections: many\n", "net.maxIncomingConnections"),
        ("auth = true\n", "YAML"),
    ] {
        fs::write(&file, contents)?;
        let message = refusal_to_start(&["--config", text(&file)]);
        assert!(message.contains(named), "{message}");
    }
    Ok(())
}

#[test]
fn each_flag_has_a_variable() -> Result<()> {
    let serve = || Command::new(env!("CARGO_BIN_EXE_balde"));
    let help = String::from_utf8(serve().args(["serve", "--help"]).output()?.stdout)?;
    let flags = help.lines().filter(|line| line.trim_start().starts_with('-') && !line.contains("--help"));
    assert_eq!(flags.count(), help.matches("[env: BALDE_").count(), "{help}");
    let refused = serve().arg("serve").env("BALDE_TLS_MODE", "requireTLS").output()?;
    assert!(String::from_utf8(refused.stderr)?.contains("--tlsCertificateKeyFile"));
    Ok(())
}

/// The files of an authority, and of a server and a client that it has signed.
fn certificates(folder: &Path) -> Result<[PathBuf; 3]> {
    let paths = ["authority", "server", "client"].map(|name| folder.join(name));
    let mut own = CertificateParams::new([])?;
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(own, KeyPair::generate()?)?;
    fs::write(&paths[0], authority.pem())?;
    for path in &paths[1..] {
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new(["127.0.0.1".into()])?.signed_by(&key, &authority)?;
        fs::write(path, certificate.pem() + &key.serialize_pem())?;
    }
    Ok(paths)
}

#[test]
fn tls_is_allowed_or_required_and_can_ask_for_a_certificate() -> Result<()> {
    let folder = TempDir::new()?;
    let [authority, own, client] = certificates(folder.path())?;
    let trusting = format!("tls=true&tlsCAFile={}", text(&authority));
    let clients =
        [String::new(), trusting.clone(), format!("{trusting}&tlsCertificateKeyFile={}", text(&client))];
    for (flags, expected) in [
        (&["--tlsMode", "allowTLS"][..], [true, true, true]),
        (&["--tlsMode", "requireTLS"], [false, true, true]),
        (&["--tlsMode", "requireTLS", "--tlsCAFile", text(&authority)], [false, false, true]),
    ] {
        let server = Server::start(&balde(), &[flags, &["--tlsCertificateKeyFile", text(&own)]].concat())?;
        let round_trip = |options: &String| -> Result<()> {
            let (collection, large) =
                (driver(&server, "", options)?.database("test").collection("c"), "x".repeat(3 << 20));
            let id = collection.insert_one(doc! { "text": &large }).run()?.inserted_id;
            assert!(
                collection.find_one(doc! { "_id": &id }).run()? == Some(doc! { "_id": id, "text": large })
            );
            Ok(())
        };
        assert_eq!(clients.each_ref().map(|options| round_trip(options).is_ok()), expected, "{flags:?}");
    }
    assert!(
        refusal_to_start(&["--tlsMode", "requireTLS", "--tlsCertificateKeyFile", text(&authority)])
            .contains("private key")
    );
    assert!(refusal_to_start(&["--tlsCertificateKeyFile", text(&own)]).contains("--tlsMode"));
    Ok(())
}
