//! The data folder: who may open it, and what a clean stop leaves in it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use balde_testkit::Server;
use bson::doc;
use tempfile::TempDir;

use crate::support::{self, COLLECTION, DATABASE, balde, insert, insert_readings, reading, stored_numbers};

/// What the server says when it exits instead of opening the folder.
fn complaint(folder: &Path, flags: &[&str]) -> String {
    let error =
        Server::start_in(folder, &balde(), flags).err().expect("the server should not start").to_string();
    assert!(error.contains("exit status") && !error.contains("exit status: 0"), "{error}");
    assert!(!error.contains("panicked"), "{error}");
    error
}

/// The complaint about a folder with these files, which must be left as it was.
fn complaint_about_files(names: &[&str]) -> Result<String> {
    let folder = TempDir::new()?;
    for name in names {
        fs::write(folder.path().join(name), name)?;
    }
    let complaint = complaint(folder.path(), &[]);
    assert_eq!(fs::read_dir(&folder)?.count(), names.len());
    for name in names {
        assert_eq!(&fs::read_to_string(folder.path().join(name))?, name);
    }
    Ok(complaint)
}

#[test]
fn a_folder_in_use_is_refused() -> Result<()> {
    let (server, mut client) = support::start(&[])?;
    let complaint = complaint(server.folder(), &[]);
    assert!(complaint.contains("in use"), "{complaint}");
    assert_eq!(insert_readings(&mut client, [1])?, 1);
    Ok(())
}

#[test]
fn a_folder_of_other_files_is_refused_and_left_alone() -> Result<()> {
    let complaint = complaint_about_files(&["notes.txt"])?;
    assert!(!complaint.contains("MongoDB"), "{complaint}");
    Ok(())
}

#[test]
fn a_mongodb_folder_is_refused_by_name() -> Result<()> {
    let files =
        ["WiredTiger", "WiredTiger.lock", "WiredTiger.wt", "_mdb_catalog.wt", "mongod.lock", "storage.bson"];
    let complaint = complaint_about_files(&files)?;
    assert!(complaint.contains("MongoDB"), "{complaint}");
    Ok(())
}

#[test]
fn a_missing_folder_is_made() -> Result<()> {
    let parent = TempDir::new()?;
    let folder = parent.path().join("new/data");
    Server::start_in(&folder, &balde(), &[])?.stop()?;
    assert!(folder.is_dir());
    Ok(())
}

#[test]
fn too_little_memory_is_refused() -> Result<()> {
    let complaint = complaint(TempDir::new()?.path(), &["--memory", "64MB"]);
    assert!(complaint.contains("128"), "{complaint}");
    Ok(())
}

#[test]
fn sigterm_keeps_everything_even_unsynced_writes() -> Result<()> {
    let (mut server, mut client) = support::start(&[])?;
    client.run(
        DATABASE,
        doc! { "createIndexes": COLLECTION, "indexes": [{ "key": { "n": 1 }, "name": "n" }] },
    )?;
    insert_readings(&mut client, [1])?;
    support::compact(&mut client)?;
    insert_readings(&mut client, [2])?;
    client.insert(&insert(doc! { "writeConcern": { "w": 1, "j": false } }, [reading(3)]).encode())?;
    let listings = [doc! { "listCollections": 1 }, doc! { "listIndexes": COLLECTION }];
    let before = listings.clone().map(|listing| client.query(DATABASE, listing));

    // The open connection must not hold the stop up.
    server.stop()?;
    server.restart()?;

    let mut client = server.connect()?;
    assert_eq!(stored_numbers(&mut client)?, [1, 2, 3]);
    for (listing, before) in listings.into_iter().zip(before) {
        assert_eq!(client.query(DATABASE, listing)?, before?);
    }
    Ok(())
}

#[test]
fn dropped_measurements_do_not_return_after_a_crash() -> Result<()> {
    for drop in [doc! { "drop": COLLECTION }, doc! { "dropDatabase": 1 }] {
        let (mut server, mut client) = support::start(&[])?;
        insert_readings(&mut client, [1])?;
        support::compact(&mut client)?;
        insert_readings(&mut client, [2])?;
        client.run(DATABASE, drop)?;
        support::create(&mut client)?;
        insert_readings(&mut client, [3])?;

        server.kill()?;
        server.restart()?;
        assert_eq!(stored_numbers(&mut server.connect()?)?, [3]);
    }
    Ok(())
}
