//! Retryable writes: a write that is sent again is applied once.
//!
//! Each session has one record, of its latest write and that write's outcome. The record commits
//! with the write, so after a crash either both are there or neither is.

use std::sync::Arc;

use balde_query::{Code, Error, Result, ensure, error};
use balde_store::{Change, Clock, Record, ShardStore};
use balde_value::codec::{self, Reader, Writer};
use hashbrown::HashSet;
use parking_lot::{Condvar, Mutex};

use crate::{Stored, WriteOutcome};

/// Followed by the session's id.
const KEY_PREFIX: &[u8] = b"r";
const KEEP_MS: i64 = 30 * 60 * 1000;

type SessionId = [u8; 16];

/// What a client names a write by: `lsid` and `txnNumber`.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub session: SessionId,
    pub number: i64,
}

/// What earlier attempts at a write did.
#[derive(Default)]
pub struct Progress {
    /// How many statements, from the first, they got through.
    pub statements: usize,
    pub outcome: WriteOutcome,
}

pub struct Retries {
    shard: Arc<dyn ShardStore>,
    clock: Arc<dyn Clock>,
    busy: Mutex<HashSet<SessionId>>,
    became_free: Condvar,
}

/// The sole right to read and change a session's record. A retry can overtake the first attempt.
pub struct Claim<'a> {
    retries: &'a Retries,
    session: SessionId,
}

struct Stamp {
    time_ms: i64,
    number: i64,
}

fn key(session: &SessionId) -> Vec<u8> {
    [KEY_PREFIX, session].concat()
}

fn parse(bytes: &[u8]) -> Result<(Stamp, Progress)> {
    let parse = |reader: &mut Reader| -> codec::Result<_> {
        let stamp = Stamp { time_ms: reader.signed()?, number: reader.signed()? };
        let (statements, written) = (reader.count()?, reader.count()?);
        let errors = reader
            .list(|reader| Ok((reader.count()?, Error::new(reader.signed()? as i32, reader.str()?))))?;
        Ok((stamp, Progress { statements, outcome: WriteOutcome { written, errors } }))
    };
    parse(&mut Reader(bytes))
        .map_err(|cause| error!(Code::DATA_CORRUPTION, "a retry record cannot be read: {cause}"))
}

impl Retries {
    pub fn new(shard: Arc<dyn ShardStore>, clock: Arc<dyn Clock>) -> Retries {
        Retries { shard, clock, busy: Mutex::default(), became_free: Condvar::new() }
    }

    pub fn claim(&self, session: SessionId) -> Claim<'_> {
        let mut busy = self.busy.lock();
        while !busy.insert(session) {
            self.became_free.wait(&mut busy);
        }
        Claim { retries: self, session }
    }

    pub fn expire(&self) -> Result<()> {
        let cutoff_ms = self.clock.now_ms() - KEEP_MS;
        let is_old = |bytes: &[u8]| parse(bytes).is_ok_and(|(stamp, _)| stamp.time_ms < cutoff_ms);
        let mut old: Vec<SessionId> = Vec::new();
        let visit = |key: &[u8], value: &[u8]| {
            old.extend(key.last_chunk().filter(|_| is_old(value)));
            Ok(())
        };
        self.shard.latest().scan(KEY_PREFIX, visit).stored()?;
        for session in old {
            let _claim = self.claim(session);
            if self.shard.latest().get(&key(&session)).stored()?.is_some_and(|bytes| is_old(&bytes)) {
                self.shard.append(Record::new(vec![Change::Delete(key(&session))])).stored()?;
            }
        }
        Ok(())
    }
}

impl Claim<'_> {
    pub fn progress(&self, number: i64) -> Result<Progress> {
        let Some(bytes) = self.retries.shard.latest().get(&key(&self.session)).stored()? else {
            return Ok(Progress::default());
        };
        let (Stamp { number: latest, .. }, progress) = parse(&bytes)?;
        ensure!(
            number >= latest,
            Code::TRANSACTION_TOO_OLD,
            "txnNumber {number} is older than the session's latest, {latest}"
        );
        Ok(if number == latest { progress } else { Progress::default() })
    }

    /// The change to commit with the write.
    pub fn record(&self, number: i64, statements: usize, outcome: &WriteOutcome) -> Change {
        let mut value = Vec::new();
        value.put_signed(self.retries.clock.now_ms());
        value.put_signed(number);
        [statements, outcome.written, outcome.errors.len()]
            .into_iter()
            .for_each(|count| value.put_count(count));
        for (index, error) in &outcome.errors {
            value.put_count(*index);
            value.put_signed(error.code.0.into());
            value.put_bytes(error.message.as_bytes());
        }
        Change::Put(key(&self.session), value)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.retries.busy.lock().remove(&self.session);
        self.retries.became_free.notify_all();
    }
}
