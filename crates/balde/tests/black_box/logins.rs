//! `--auth`: who gets in, and what each may do.

use anyhow::Result;
use balde_testkit::{Server, json};
use base64::prelude::{BASE64_STANDARD, Engine};
use bson::{Bson, Document, bson, doc};
use mongodb::error::ErrorKind;
use mongodb::sync::Client;

use crate::support::{balde, driver, http_get, refusal};

const UNAUTHORIZED: i32 = 13;
const BAD_LOGIN: i32 = 18;
const PASSWORD: &str = "correct-horse";

struct Secured {
    server: Server,
    root: Client,
}

impl Secured {
    fn start(flags: &[&str]) -> Result<Secured> {
        let server = Server::start(&balde(), &[&["--auth"], flags].concat())?;
        server.connect()?.run("admin", doc! { "createUser": "root", "pwd": PASSWORD, "roles": ["root"] })?;
        Ok(Secured { root: driver(&server, &format!("root:{PASSWORD}@"), "")?, server })
    }

    /// Makes a user with roles such as `read@test`, and logs it in.
    fn user(&self, name: &str, roles: &[&str]) -> Result<Client> {
        let role = |role: &&str| role.split_once('@').map(|(role, db)| doc! { "role": role, "db": db });
        let roles: Vec<_> = roles.iter().filter_map(role).collect();
        self.root
            .database("admin")
            .run_command(doc! { "createUser": name, "pwd": PASSWORD, "roles": roles })
            .run()?;
        driver(&self.server, &format!("{name}:{PASSWORD}@"), "")
    }
}

/// Zero for success.
fn code(client: &Client, database: &str, command: Document) -> i32 {
    match client.database(database).run_command(command).run().map_err(|error| *error.kind) {
        Ok(_) => 0,
        Err(ErrorKind::Command(error)) => error.code,
        Err(ErrorKind::Authentication { .. }) => BAD_LOGIN,
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn each_command_is_refused_without_a_login_and_without_its_role() -> Result<()> {
    let secured = Secured::start(&[])?;
    let table = secured.server.connect()?.run("admin", doc! { "listCommands": 1 })?;
    let stranger = secured.user("stranger", &["dbOwner@elsewhere"])?;
    let mut clients = std::collections::HashMap::new();
    let mut untested: Vec<&String> = table.get_document("commands")?.keys().collect();
    let cases =
        include_str!("privileges.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    for line in cases {
        let [role, database, command] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let command = json::parse(command)?;
        untested.retain(|name| Some(*name) != command.keys().next());
        let anonymous = secured.server.connect()?.run(database, command.clone());
        if role == "anybody" {
            assert!(anonymous.is_ok() || refusal(anonymous).code != UNAUTHORIZED, "{line}");
            continue;
        }
        assert_eq!(refusal(anonymous).code, UNAUTHORIZED, "without a login: {line}");
        assert_eq!(
            code(&stranger, database, command.clone()) == UNAUTHORIZED,
            role != "user",
            "without the role: {line}"
        );
        let (enough, too_little) = role.split_once('>').unwrap_or((role, ""));
        for (role, is_enough) in [(too_little, false), (enough, true)] {
            if !clients.contains_key(role) {
                clients.insert(role, secured.user(&format!("u{}", clients.len()), &[role])?);
            }
            if is_enough || role.contains('@') {
                assert_eq!(
                    code(&clients[role], database, command.clone()) != UNAUTHORIZED,
                    is_enough,
                    "as {role}: {line}"
                );
            }
        }
    }
    assert!(untested.is_empty(), "privileges.txt lacks {untested:?}");
    Ok(())
}

#[test]
fn both_mechanisms_log_in_also_after_a_crash_and_only_with_the_password() -> Result<()> {
    let mut secured = Secured::start(&["--slowms", "0"])?;
    let odd = doc! { "createUser": "zoë", "pwd": "pâté ①", "roles": ["read"] };
    secured.root.database("test").run_command(odd).run()?;
    let log = secured.server.log()?;
    assert!(log.contains("createUser") && !log.contains(PASSWORD) && !log.contains("pâté"), "{log}");
    assert!(!log.contains("BinData(0"), "a message of SCRAM is in the log: {log}");
    secured.server.kill()?;
    secured.server.restart()?;
    for mechanism in ["SCRAM-SHA-1", "SCRAM-SHA-256"] {
        let options = format!("authSource=test&authMechanism={mechanism}");
        let count = |login| {
            Ok::<_, anyhow::Error>(code(
                &driver(&secured.server, login, &options)?,
                "test",
                doc! { "count": "c" },
            ))
        };
        assert_eq!(count("zo%C3%AB:p%C3%A2t%C3%A9%20%E2%91%A0@")?, 0, "{mechanism}");
        assert_eq!([count("zo%C3%AB:pate@")?, count("nobody:pate@")?], [BAD_LOGIN; 2], "{mechanism}");
    }
    Ok(())
}

#[test]
fn a_large_message_needs_a_login() -> Result<()> {
    let secured = Secured::start(&[])?;
    let large = doc! { "ping": 1, "comment": "x".repeat(100_000) };
    assert_eq!(code(&secured.root, "admin", large.clone()), 0);
    assert!(secured.server.connect()?.run("admin", large).is_err());
    secured.server.connect()?.run("admin", doc! { "ping": 1 }).map(drop)
}

#[test]
fn only_the_first_user_can_be_made_without_a_login() -> Result<()> {
    let server = Server::start(&balde(), &["--auth"])?;
    let (mut client, create) =
        (server.connect()?, |name| doc! { "createUser": name, "pwd": "x", "roles": ["dbOwner"] });
    assert_eq!(refusal(client.run("test", create("early"))).code, UNAUTHORIZED);
    assert_eq!(refusal(client.run("admin", doc! { "find": "system.users" })).code, UNAUTHORIZED);
    client.run("admin", create("first"))?;
    assert_eq!(refusal(client.run("admin", create("second"))).code, UNAUTHORIZED);
    assert_eq!(code(&driver(&server, "first:x@", "")?, "admin", doc! { "dropUser": "first" }), 0);
    assert_eq!(refusal(client.run("admin", create("again"))).code, UNAUTHORIZED);
    Ok(())
}

#[test]
fn no_pipeline_or_view_leads_to_the_stored_keys() -> Result<()> {
    let secured = Secured::start(&[])?;
    let writer = secured.user("writer", &["readWriteAnyDatabase@admin"])?;
    let lookup = doc! { "$lookup": { "from": "system.users", "pipeline": [], "as": "keys" } };
    let walk = doc! { "from": "system.users", "startWith": "admin", "connectFromField": "db", "connectToField": "db", "as": "keys" };
    assert_eq!(code(&writer, "admin", doc! { "create": "direct", "viewOn": "system.users" }), 0);
    assert_eq!(code(&writer, "admin", doc! { "create": "joined", "viewOn": "c", "pipeline": [&lookup] }), 0);
    for (collection, stages) in [
        ("system.users", bson!([])),
        ("direct", bson!([])),
        ("joined", bson!([])),
        ("c", bson!([&lookup])),
        ("c", bson!([{ "$facet": { "a": [{ "$unionWith": "direct" }] } }])),
        ("c", bson!([{ "$graphLookup": walk }])),
        ("c", bson!([{ "$merge": "system.users" }])),
    ] {
        let command = doc! { "aggregate": collection, "pipeline": stages, "cursor": {} };
        assert_eq!(code(&writer, "admin", command.clone()), UNAUTHORIZED, "{command}");
    }
    for command in [
        doc! { "delete": "system.users", "deletes": [{ "q": {}, "limit": 0 }] },
        doc! { "renameCollection": "admin.system.users", "to": "admin.open" },
        doc! { "drop": "system.users" },
    ] {
        assert_eq!(code(&secured.root, "admin", command.clone()), UNAUTHORIZED, "{command}");
    }
    Ok(())
}

#[test]
fn a_cursor_is_its_users_and_ends_with_the_users_rights() -> Result<()> {
    let secured = Secured::start(&[])?;
    let (owners, others) =
        (secured.user("owner", &["readWrite@test"])?, secured.user("other", &["readWrite@test"])?);
    let (owner, other) = (owners.database("test"), others.database("test"));
    owner.collection("c").insert_many((0..9).map(|n| doc! { "n": n })).run()?;
    let mut session = owners.start_session().run()?;
    let first = owner.run_command(doc! { "find": "c", "batchSize": 1 }).session(&mut session).run()?;
    let id = first.get_document("cursor")?.get_i64("id")?;
    let more = doc! { "getMore": id, "collection": "c", "batchSize": 1 };

    assert_eq!(code(&others, "test", more.clone()), UNAUTHORIZED);
    let killed = other.run_command(doc! { "killCursors": "c", "cursors": [id] }).run()?;
    assert_eq!(killed.get_array("cursorsKilled")?, &Vec::<Bson>::new());
    assert_eq!(code(&others, "admin", doc! { "killSessions": [session.id()] }), 0);
    owner.run_command(more.clone()).session(&mut session).run()?;

    let revoke = doc! { "revokeRolesFromUser": "owner", "roles": [{ "role": "readWrite", "db": "test" }] };
    assert_eq!(code(&secured.root, "admin", revoke), 0);
    assert!(owner.run_command(more).session(&mut session).run().is_err());
    assert_eq!(code(&owners, "test", doc! { "count": "c" }), UNAUTHORIZED);
    assert_eq!(others.list_database_names().run()?, ["test"]);

    // A new user of the same name does not inherit the old one's connections.
    assert_eq!(code(&secured.root, "admin", doc! { "dropUser": "other" }), 0);
    assert_eq!(
        code(&secured.root, "admin", doc! { "createUser": "other", "pwd": "new", "roles": ["root"] }),
        0
    );
    assert_eq!(code(&others, "test", doc! { "count": "c" }), UNAUTHORIZED);
    Ok(())
}

#[test]
fn metrics_need_a_login_with_the_right_role_and_health_does_not() -> Result<()> {
    let secured = Secured::start(&[])?;
    secured.user("monitor", &["clusterMonitor@admin"])?;
    secured.user("reader", &["readAnyDatabase@admin"])?;
    let status = |name: &str, password: &str| {
        let header =
            format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("{name}:{password}")));
        http_get(&secured.server, "/metrics", &header).map(|(status, _)| status)
    };
    assert_eq!(
        [status("monitor", PASSWORD)?, status("monitor", "guess")?, status("reader", PASSWORD)?],
        [200, 401, 403]
    );
    assert_eq!(
        [http_get(&secured.server, "/metrics", "")?.0, http_get(&secured.server, "/healthz", "")?.0],
        [401, 200]
    );
    Ok(())
}
