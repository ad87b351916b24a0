//! Reading the durable records of a log that is being written and trimmed.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::format::{FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FileHeader, FrameHeader};
use super::{Entry, Log};
use crate::Lsn;
use crate::error::{AtFile, Error, Result};

/// Where a follower is. It holds no file open, and keeps none from being trimmed.
#[derive(Clone, Copy)]
pub struct Position {
    lsn: Lsn,
    /// The file in which `offset` counts, by its first record.
    file: Lsn,
    offset: u64,
    /// Every record before this time has been visited, or is not wanted.
    pub time_us: u64,
}

impl Log {
    /// The position before the records from `time_us` on, or after the last record.
    pub fn position(&self, time_us: Option<u64>) -> Result<Position> {
        let tail = self.tail.lock();
        let time_us = time_us.unwrap_or(tail.last_time_us + 1);
        if time_us > tail.last_time_us {
            return Ok(Position {
                lsn: tail.last_lsn + 1,
                file: tail.header.first_lsn,
                offset: tail.end,
                time_us,
            });
        }
        let mut files = tail.closed.iter().copied().chain([tail.current(0)]);
        let found = files.rfind(|file| file.prior_time_us < time_us.max(1)).ok_or(Error::HistoryLost)?;
        Ok(Position {
            lsn: found.first_lsn,
            file: found.first_lsn,
            offset: FILE_HEADER_BYTES as u64,
            time_us,
        })
    }

    /// Waits for a durable record at `position`, and returns whether there is one.
    pub fn wait_for(&self, position: &Position, deadline: Instant) -> bool {
        let (mut is_syncing, is_there) =
            (self.is_syncing.lock(), || self.synced_lsn.load(Ordering::Acquire) >= position.lsn);
        while !is_there() && !self.sync_ended.wait_until(&mut is_syncing, deadline).timed_out() {}
        is_there()
    }

    /// Visits durable records from `position` on, up to the end of a file.
    pub fn follow(
        &self,
        position: &mut Position,
        visit: &mut dyn FnMut(Entry) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let synced_lsn = self.synced_lsn.load(Ordering::Acquire);
        let opening = self.opening.lock();
        let files = self.files();
        let index =
            files.iter().rposition(|file| file.first_lsn <= position.lsn).ok_or(Error::HistoryLost)?;
        let end_lsn = files.get(index + 1).map_or(Lsn::MAX, |next| next.first_lsn).min(synced_lsn + 1);
        let path = self.path(files[index].first_lsn);
        let file = self.disk.open(&path).at(&path)?;
        drop(opening);
        if position.file != files[index].first_lsn {
            (position.file, position.offset) = (files[index].first_lsn, FILE_HEADER_BYTES as u64);
        }
        let header = FileHeader::parse(&file.read_at(0, FILE_HEADER_BYTES).at(&path)?, &path)?;
        while position.lsn < end_lsn {
            let Position { lsn, offset, .. } = *position;
            let damaged = || Error::corrupt(&path, offset, format!("record {lsn} cannot be read"));
            let frame = FrameHeader::parse(&file.read_at(offset, FRAME_HEADER_BYTES).at(&path)?, &header);
            let frame = frame.filter(|frame| frame.lsn == lsn).ok_or_else(damaged)?;
            let mut flow = ControlFlow::Continue(());
            if frame.time_us >= position.time_us {
                let payload =
                    file.read_at(offset + FRAME_HEADER_BYTES as u64, frame.payload_bytes).at(&path)?;
                frame.matches(&payload).then_some(()).ok_or_else(damaged)?;
                flow = visit(Entry { lsn, time_us: frame.time_us, payload: &payload, file: &path, offset })?;
                position.time_us = frame.time_us + 1;
            }
            (position.lsn, position.offset) =
                (lsn + 1, offset + (FRAME_HEADER_BYTES + frame.payload_bytes) as u64);
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }
}
