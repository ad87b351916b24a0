//! Reading the log back, and telling a torn tail from damage.
//!
//! A crash can tear only what follows the last fsync, and that tail is dropped. Each frame says
//! how far the log was synced when it was written, and each file where the one before it ended.
//! If either shows that an unreadable record had been synced, data is lost: we refuse to go on.

use std::path::Path;

use super::LogFile;
use super::format::{
    FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FileHeader, FrameHeader, file_name, parse_file_name,
};
use crate::Lsn;
use crate::disk::{Disk, File};
use crate::error::{AtFile, Error, Result};

pub struct Entry<'a> {
    pub lsn: Lsn,
    pub time_us: u64,
    pub payload: &'a [u8],
    pub file: &'a Path,
    pub offset: u64,
}

#[derive(Default)]
pub struct Found {
    pub files: Vec<LogFile>,
    pub last_lsn: Lsn,
    pub last_time_us: u64,
}

/// Passes `visit` each record from position `from` on.
pub fn read_all(
    disk: &dyn Disk,
    dir: &Path,
    from: Lsn,
    visit: &mut dyn FnMut(Entry) -> Result<()>,
) -> Result<Found> {
    let mut firsts: Vec<Lsn> =
        disk.list(dir).at(dir)?.iter().filter_map(|name| parse_file_name(name)).collect();
    firsts.sort_unstable();
    let mut found = Found::default();
    for (index, &first_lsn) in firsts.iter().enumerate() {
        let next_first = firsts.get(index + 1).copied();
        let path = dir.join(file_name(first_lsn));
        let file = disk.open(&path).at(&path)?;
        let size = file.size_bytes().at(&path)?;
        let read =
            |offset: u64, len: usize| file.read_at(offset, len.min((size - offset) as usize)).at(&path);
        let header = FileHeader::parse(&read(0, FILE_HEADER_BYTES)?, &path)?;
        if header.first_lsn != first_lsn || first_lsn == 0 {
            return Err(Error::corrupt(&path, 0, "its header does not match its name"));
        }
        found.files.push(LogFile { first_lsn, bytes: size, prior_time_us: header.time_us });
        if next_first.is_some_and(|next| next <= from) {
            continue;
        }
        (found.last_lsn, found.last_time_us) = (first_lsn - 1, header.time_us);

        let mut offset = FILE_HEADER_BYTES as u64;
        while next_first != Some(found.last_lsn + 1) {
            let lsn = found.last_lsn + 1;
            let frame = FrameHeader::parse(&read(offset, FRAME_HEADER_BYTES)?, &header)
                .filter(|frame| frame.lsn == lsn);
            if let Some(frame) = frame {
                let payload = read(offset + FRAME_HEADER_BYTES as u64, frame.payload_bytes)?;
                if frame.matches(&payload) {
                    if lsn >= from {
                        visit(Entry { lsn, time_us: frame.time_us, payload: &payload, file: &path, offset })?;
                    }
                    (found.last_lsn, found.last_time_us) = (lsn, frame.time_us);
                    offset += (FRAME_HEADER_BYTES + payload.len()) as u64;
                    continue;
                }
            }
            if next_first.is_some() || was_synced(&*file, &header, offset..size, lsn).at(&path)? {
                return Err(Error::corrupt(
                    &path,
                    offset,
                    format!("record {lsn} was synced and cannot be read"),
                ));
            }
            break;
        }
    }
    Ok(found)
}

/// Whether any frame in `range` was written after `lsn` had been synced.
fn was_synced(
    file: &dyn File,
    header: &FileHeader,
    range: std::ops::Range<u64>,
    lsn: Lsn,
) -> std::io::Result<bool> {
    let rest = file.read_at(range.start, (range.end - range.start) as usize)?;
    Ok(rest
        .windows(FRAME_HEADER_BYTES)
        .filter_map(|at| FrameHeader::parse(at, header))
        .any(|frame| frame.synced_lsn >= lsn))
}
