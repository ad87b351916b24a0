//! `balde backup`, and reading what it wrote.
//!
//! A backup folder has `objects`, which backups share, and for each backup a JSON file that lists its own.
//! An object's name ends in its checksum.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use balde_value::{Document, Value, doc};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::client::{Address, Server};
use crate::{progress, time};

const VERSION: u32 = 1;
const KEYS: &str = "keys";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  balde backup --to /mnt/backups/balde")]
#[group(id = "backup")]
pub struct Options {
    /// The folder. What earlier backups in it hold is not stored again
    #[arg(long, value_name = "FOLDER")]
    to: PathBuf,

    #[command(flatten)]
    address: Address,
}

#[derive(Deserialize, Serialize)]
struct List {
    version: u32,
    objects: Vec<String>,
    /// Of the objects' names.
    checksum: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    backup: PathBuf,
    objects: usize,
    new_objects: usize,
    new_bytes: usize,
}

/// The name of a segment, or nothing for a stretch of keys; and the bytes.
pub type Object = (Option<[u8; 16]>, Vec<u8>);

fn checksum(bytes: &[u8]) -> String {
    format!("{:032x}", xxh3_128(bytes))
}

fn segment_in(name: &str) -> Option<[u8; 16]> {
    hex::decode(name.split_once('-')?.0).ok()?.try_into().ok()
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// Oldest first.
fn lists_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut names = names_in(folder)?;
    names.retain(|name| name.starts_with("backup-") && name.ends_with(".json"));
    names.sort();
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}

fn read_list(path: &Path) -> Result<List> {
    let read = || {
        let list: List = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(
            list.version == VERSION,
            "it has format version {}, and this balde reads version {VERSION}",
            list.version
        );
        ensure!(list.checksum == checksum(list.objects.concat().as_bytes()), "it is corrupt");
        Ok(list)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// The file is whole and durable before it has its name.
fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().context("a file has no folder")?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft
        .write_all(bytes)
        .and_then(|()| draft.as_file().sync_all())
        .with_context(|| format!("cannot write {}", path.display()))?;
    draft.persist(path)?;
    Ok(File::open(folder)?.sync_all()?)
}

pub fn run(Options { to, address }: &Options) -> Result<Report> {
    ensure!(
        !to.to_string_lossy().contains("://"),
        "backups go to a folder; an object store is not supported"
    );
    let (server, objects) = (Server::connect(&address.uri)?, to.join("objects"));
    ensure!(server.is_balde(), "{} is not balde; use mongodump", server.hosts);
    let is_own = |name: &String| {
        name == "objects" || name == "lost+found" || name.starts_with("backup-") || name.starts_with('.')
    };
    ensure!(
        !to.exists() || names_in(to)?.iter().all(is_own),
        "{} holds other files; choose an empty folder",
        to.display()
    );
    fs::create_dir_all(&objects).with_context(|| format!("cannot make {}", objects.display()))?;
    let lock = File::open(&objects)?;
    ensure!(lock.try_lock().is_ok(), "another backup is writing to {}", to.display());

    let mut stored = HashSet::<String>::from_iter(names_in(&objects)?);
    let segments: HashMap<_, _> =
        stored.iter().filter_map(|name| Some((segment_in(name)?, name.clone()))).collect();
    let command =
        doc! {"baldeBackup": 1, "has": Value::from_iter(segments.keys().map(|name| Value::uuid(*name)))};
    let (mut names, mut bytes, mut report, progress) =
        (Vec::new(), Vec::new(), Report::default(), progress::of_bytes("Copying", 0));
    server.each("admin", &command, |part| {
        let part = Document::from_bytes(part)?;
        if let Value::Binary(_, more) = part.get("bytes") {
            bytes.extend_from_slice(more);
            progress.inc_length(more.len() as u64);
            progress.inc(more.len() as u64);
            return Ok(());
        }
        let mut bytes = std::mem::take(&mut bytes);
        let name = match part.get("segment") {
            Value::Binary(_, name) if let Some(known) = segments.get(&name[..]) => known.clone(),
            Value::Binary(_, name) => format!("{}-{}", hex::encode(name), checksum(&bytes)),
            _ => {
                bytes = zstd::encode_all(&bytes[..], 1)?;
                format!("{KEYS}-{}", checksum(&bytes))
            }
        };
        if stored.insert(name.clone()) {
            write_whole(&objects.join(&name), &bytes)?;
            (report.new_objects, report.new_bytes) = (report.new_objects + 1, report.new_bytes + bytes.len());
        }
        names.push(name);
        Ok(())
    })?;
    (report.objects, report.backup) =
        (names.len(), to.join(format!("backup-{}.json", time::to_text(time::now_ms()).replace(':', "-"))));
    let list = List { version: VERSION, checksum: checksum(names.concat().as_bytes()), objects: names };
    write_whole(&report.backup, &serde_json::to_vec_pretty(&list)?)?;

    for list in lists_in(to)? {
        read_list(&list)?.objects.iter().for_each(|name| _ = stored.remove(name));
    }
    stored.iter().try_for_each(|unlisted| fs::remove_file(objects.join(unlisted)))?;
    Ok(report)
}

/// The objects of the backup that `path` lists, or of the latest in that folder. Each is verified as it is read.
pub fn read(path: &Path) -> Result<(PathBuf, impl Iterator<Item = Result<Object>> + use<>)> {
    let latest =
        || lists_in(path)?.pop().with_context(|| format!("there is no backup in {}", path.display()));
    let list = if path.is_dir() { latest()? } else { path.into() };
    let folder = list.with_file_name("objects");
    let read = move |name: String| {
        let path = folder.join(&name);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(name.ends_with(&checksum(&bytes)), "{} is corrupt", path.display());
        Ok(if name.starts_with(KEYS) {
            (None, zstd::decode_all(&bytes[..])?)
        } else {
            (segment_in(&name), bytes)
        })
    };
    let objects = read_list(&list)?.objects;
    Ok((list, objects.into_iter().map(read)))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Report { backup, objects, new_objects, new_bytes } = self;
        writeln!(
            f,
            "Wrote {}: {new_objects} of its {objects} objects are new, and take {new_bytes} bytes.",
            backup.display()
        )
    }
}

impl crate::Report for Report {}
