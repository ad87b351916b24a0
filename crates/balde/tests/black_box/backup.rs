//! `balde backup` and `balde restore`.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use balde_testkit::Server;
use bson::doc;

use crate::support::{self, COLLECTION, DATABASE, balde, heavy_reading, insert};
use crate::tools::Bench;

#[test]
fn a_backup_of_a_busy_server_is_one_moment_of_it() -> Result<()> {
    let (mut bench, is_done, acknowledged) = (Bench::start()?, AtomicBool::new(false), AtomicI64::new(0));
    support::create(&mut bench.client)?;
    let backups = std::thread::scope(|scope| {
        let writer = scope.spawn(|| -> Result<()> {
            let mut client = bench.server.connect()?;
            for n in (0..).take_while(|_| !is_done.load(Relaxed)) {
                client.insert(&insert(doc! {}, [heavy_reading(n, 2000)]).encode())?;
                client.run(DATABASE, doc! { "insert": "plain", "documents": [{ "_id": n }] })?;
                acknowledged.store(n + 1, Relaxed);
                if n % 25 == 24 {
                    support::compact(&mut client)?;
                }
            }
            Ok(())
        });
        let backups = Vec::from_iter((1..=4).map(|round| {
            while acknowledged.load(Relaxed) < round * 40 && !writer.is_finished() {}
            (acknowledged.load(Relaxed), bench.run("backup --to copies"))
        }));
        is_done.store(true, Relaxed);
        writer.join().unwrap().map(|()| backups)
    })?;
    for (number, (least, report)) in backups.into_iter().enumerate() {
        bench.run(&format!("restore --from {} --dbpath new{number}", report?.get_str("backup")?))?;
        let mut server = Server::start_in(&bench.folder.path().join(format!("new{number}")), &balde(), &[])?;
        let numbers = support::stored_numbers(&mut server.connect()?)?;
        let (count, plain) =
            (numbers.len() as i64, server.connect()?.run(DATABASE, doc! { "count": "plain" })?.get_i32("n")?);
        assert!(
            numbers == Vec::from_iter(0..count)
                && i64::from(plain) >= least
                && (0..=1).contains(&(count - i64::from(plain)))
        );
        // The new log starts afresh, and its rows must not pass for flushed ones.
        support::insert_readings(&mut server.connect()?, [count])?;
        server.kill().and_then(|()| server.restart())?;
        assert_eq!(support::stored_numbers(&mut server.connect()?)?.len() as i64, count + 1);
    }
    Ok(())
}

#[test]
fn a_second_backup_stores_only_what_is_new_and_damage_stops_a_restore() -> Result<()> {
    let mut bench = Bench::start()?;
    support::create(&mut bench.client)?;
    bench.client.insert(&insert(doc! {}, (0..100).map(|n| heavy_reading(n, 2000))).encode())?;
    bench.client.run(DATABASE, doc! { "compact": COLLECTION })?;
    assert!(bench.run("backup --to copies")?.get_i32("newBytes")? > 200_000);
    bench.insert("plain", [doc! { "_id": 1 }])?;
    assert!(bench.run("backup --to copies")?.get_i32("newBytes")? < 2000);
    bench.run("restore --from copies --dbpath whole")?;
    assert!(bench.failure("restore --from copies --dbpath whole").contains("empty folder"));

    for object in fs::read_dir(bench.folder.path().join("copies/objects"))? {
        fs::write(object?.path(), "rubbish")?;
    }
    assert!(bench.failure("restore --from copies --dbpath broken").contains("corrupt"));
    assert!(bench.failure("check --dbpath broken").contains("did not finish"));
    Ok(())
}
