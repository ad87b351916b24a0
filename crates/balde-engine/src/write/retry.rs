//! Retryable writes: a write that is sent again is applied once.
//!
//! Each commit of a write carries a record of the statements that it covers and their effects, so
//! after a crash either both are there or neither is. A session's records are keyed by their
//! first statement, and those of its next write take their places.

use std::ops::Range;
use std::sync::Arc;

use balde_query::{Code, Error, Result, ensure, error};
use balde_store::{Change, Clock, Record, ShardStore};
use balde_value::codec::{self, Reader, Writer};
use balde_value::{Document, doc};
use hashbrown::HashSet;
use parking_lot::{Condvar, Mutex};

use super::{Effect, Report};
use crate::Stored;

/// Followed by the session's id and the first statement.
const KEY_PREFIX: &[u8] = b"r";
const KEEP_MS: i64 = 30 * 60 * 1000;

type SessionId = [u8; 16];

/// What a client names a write by: `lsid` and `txnNumber`.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub session: SessionId,
    pub number: i64,
}

pub struct Retries {
    shard: Arc<dyn ShardStore>,
    clock: Arc<dyn Clock>,
    busy: Mutex<HashSet<SessionId>>,
    became_free: Condvar,
}

/// The sole right to read and change a session's records. A retry can overtake the first attempt.
pub struct Claim<'a> {
    retries: &'a Retries,
    attempt: Attempt,
}

fn key(session: &SessionId, first_statement: usize) -> Vec<u8> {
    [KEY_PREFIX, session, &(first_statement as u32).to_be_bytes()].concat()
}

/// When a record was made and for which write, and the rest of it.
fn parse_stamp(bytes: &[u8]) -> codec::Result<(i64, i64, Reader<'_>)> {
    let mut reader = Reader(bytes);
    Ok((reader.signed()?, reader.signed()?, reader))
}

impl Effect {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_count(self.matched);
        out.put_count(self.modified);
        let error = self.error.as_ref().map(|error| doc! {"code": error.code.0, "message": error.message.as_str(), "details": error.details.clone()});
        out.put_bytes(
            &doc! {"upserted": self.upserted.clone(), "document": self.document.clone(), "error": error}
                .to_bytes(),
        );
    }

    fn read(reader: &mut Reader) -> codec::Result<Effect> {
        let (matched, modified, rest) =
            (reader.count()?, reader.count()?, Document::from_bytes(reader.bytes()?)?);
        let error = rest.get("error").as_document().map(|error| {
            let (code, message) = (
                error.get("code").as_exact_i64().unwrap_or_default(),
                error.get("message").as_str().unwrap_or_default(),
            );
            Error::new(code as i32, message).with_details(error.part("details"))
        });
        let upserted = rest.get("upserted").clone();
        Ok(Effect {
            matched,
            modified,
            upserted,
            document: rest.get("document").as_document().cloned(),
            error,
        })
    }
}

impl Retries {
    pub fn new(shard: Arc<dyn ShardStore>, clock: Arc<dyn Clock>) -> Retries {
        Retries { shard, clock, busy: Mutex::default(), became_free: Condvar::new() }
    }

    pub fn claim(&self, attempt: Attempt) -> Claim<'_> {
        self.became_free.wait_while(&mut self.busy.lock(), |busy| !busy.insert(attempt.session));
        Claim { retries: self, attempt }
    }

    pub fn expire(&self) -> Result<()> {
        let cutoff_ms = self.clock.now_ms() - KEEP_MS;
        let is_old = |bytes: &[u8]| parse_stamp(bytes).is_ok_and(|(time_ms, ..)| time_ms < cutoff_ms);
        let mut old = Vec::new();
        let visit = |key: &[u8], value: &[u8]| {
            old.extend(
                key[KEY_PREFIX.len()..]
                    .first_chunk()
                    .filter(|_| is_old(value))
                    .map(|session| (*session, key.to_vec())),
            );
            Ok(())
        };
        self.shard.latest().scan(KEY_PREFIX, visit).stored()?;
        for (session, key) in old {
            let _claim = self.claim(Attempt { session, number: 0 });
            if self.shard.latest().get(&key).stored()?.is_some_and(|bytes| is_old(&bytes)) {
                self.shard.append(Record::new(vec![Change::Delete(key)])).stored()?;
            }
        }
        Ok(())
    }
}

impl Claim<'_> {
    /// What earlier attempts at this write did.
    pub fn earlier_report(&self) -> Result<Report> {
        let (Attempt { session, number }, mut report) = (self.attempt, Report::default());
        let damaged = |cause| error!(Code::DATA_CORRUPTION, "a retry record cannot be read: {cause}");
        while let Some(bytes) = self.retries.shard.latest().get(&key(&session, report.done)).stored()? {
            let (_, latest, mut reader) = parse_stamp(&bytes).map_err(damaged)?;
            ensure!(
                number >= latest,
                Code::TRANSACTION_TOO_OLD,
                "txnNumber {number} is older than the session's latest, {latest}"
            );
            if number > latest {
                break;
            }
            report.done += reader.count().map_err(damaged)?.max(1);
            report
                .effects
                .extend(reader.list(|reader| Ok((reader.count()?, Effect::read(reader)?))).map_err(damaged)?);
        }
        Ok(report)
    }

    pub fn record(&self, statements: Range<usize>, effects: &[(usize, Effect)]) -> Change {
        let mut value = Vec::with_capacity(32);
        value.put_signed(self.retries.clock.now_ms());
        value.put_signed(self.attempt.number);
        value.put_count(statements.len());
        value.put_count(effects.len());
        for (index, effect) in effects {
            value.put_count(*index);
            effect.write(&mut value);
        }
        Change::Put(key(&self.attempt.session, statements.start), value)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.retries.busy.lock().remove(&self.attempt.session);
        self.retries.became_free.notify_all();
    }
}
