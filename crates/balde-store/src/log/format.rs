//! The bytes of a log file: a header, then frames. `docs/formats.md` has the layout.

use std::path::Path;
use std::sync::Arc;

use balde_value::codec::Reader;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Lsn;
use crate::disk::{Disk, File};
use crate::error::{AtFile, Error, Result};

const MAGIC: &[u8; 8] = b"baldelog";
const VERSION: u32 = 1;
pub const FILE_HEADER_BYTES: usize = 44;
pub const FRAME_HEADER_BYTES: usize = 44;

pub fn file_name(first_lsn: Lsn) -> String {
    format!("{first_lsn:020}.log")
}

pub fn parse_file_name(name: &str) -> Option<Lsn> {
    name.strip_suffix(".log")?.parse().ok()
}

pub struct FileHeader {
    pub first_lsn: Lsn,
    /// The commit time of the record before, so that times grow even across an empty log.
    pub time_us: u64,
    /// Seeds the checksums of frame headers, so that stored data cannot pass for a frame.
    salt: u64,
}

/// Makes a file that holds just its header, durably and all at once.
pub fn create_file(
    disk: &dyn Disk,
    dir: &Path,
    first_lsn: Lsn,
    time_us: u64,
) -> Result<(Arc<dyn File>, FileHeader)> {
    let salt = uuid::Uuid::new_v4().as_u64_pair().1;
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    bytes.extend([first_lsn, time_us, salt].map(u64::to_le_bytes).as_flattened());
    bytes.extend(xxh3_64(&bytes).to_le_bytes());

    let (draft, path) = (dir.join("next.tmp"), dir.join(file_name(first_lsn)));
    let file = disk.create(&draft).at(&draft)?;
    file.write_at(0, &bytes).and_then(|()| file.sync()).at(&draft)?;
    disk.rename(&draft, &path).and_then(|()| disk.sync_dir(dir)).at(&path)?;
    Ok((file, FileHeader { first_lsn, time_us, salt }))
}

impl FileHeader {
    pub fn parse(bytes: &[u8], path: &Path) -> Result<FileHeader> {
        let parse = |mut reader: Reader| {
            let (magic, version) = (reader.array().ok()?, reader.u32().ok()?);
            let [first_lsn, time_us, salt, checksum] = [(); 4].map(|()| reader.u64().ok());
            let is_whole = &magic == MAGIC && checksum? == xxh3_64(&bytes[..FILE_HEADER_BYTES - 8]);
            is_whole
                .then_some((version, FileHeader { first_lsn: first_lsn?, time_us: time_us?, salt: salt? }))
        };
        let (version, header) =
            parse(Reader(bytes)).ok_or_else(|| Error::corrupt(path, 0, "its header is damaged"))?;
        Error::check_version(path, version, VERSION).map(|()| header)
    }
}

/// A record with room for its header, so that it is written with one call and never copied.
pub struct Frame {
    bytes: Vec<u8>,
    payload_checksum: u64,
}

impl Frame {
    pub fn new(expected_bytes: usize, write_payload: impl FnOnce(&mut Vec<u8>)) -> Frame {
        let mut bytes = Vec::with_capacity(FRAME_HEADER_BYTES + expected_bytes);
        bytes.resize(FRAME_HEADER_BYTES, 0);
        write_payload(&mut bytes);
        Frame { payload_checksum: xxh3_64(&bytes[FRAME_HEADER_BYTES..]), bytes }
    }

    pub(super) fn seal(&mut self, file: &FileHeader, lsn: Lsn, synced_lsn: Lsn, time_us: u64) -> &[u8] {
        let payload_bytes =
            u32::try_from(self.bytes.len() - FRAME_HEADER_BYTES).expect("a record is under 4 GiB");
        let header = &mut self.bytes[..FRAME_HEADER_BYTES];
        header[8..12].copy_from_slice(&payload_bytes.to_le_bytes());
        header[12..].copy_from_slice(
            [lsn, synced_lsn, time_us, self.payload_checksum].map(u64::to_le_bytes).as_flattened(),
        );
        let checksum = xxh3_64_with_seed(&header[8..], file.salt);
        header[..8].copy_from_slice(&checksum.to_le_bytes());
        &self.bytes
    }
}

pub struct FrameHeader {
    pub payload_bytes: usize,
    pub lsn: Lsn,
    /// How far the log was synced when this frame was written.
    pub synced_lsn: Lsn,
    pub time_us: u64,
    payload_checksum: u64,
}

impl FrameHeader {
    /// The header at the start of `bytes`, if there is an undamaged one.
    pub fn parse(bytes: &[u8], file: &FileHeader) -> Option<FrameHeader> {
        let mut reader = Reader(bytes.get(..FRAME_HEADER_BYTES)?);
        let checksum = reader.u64().ok()?;
        if checksum == 0 && reader.0.iter().all(|&byte| byte == 0)
            || checksum != xxh3_64_with_seed(reader.0, file.salt)
        {
            return None;
        }
        let payload_bytes = reader.u32().ok()? as usize;
        let [lsn, synced_lsn, time_us, payload_checksum] = [(); 4].map(|()| reader.u64().unwrap_or_default());
        Some(FrameHeader { payload_bytes, lsn, synced_lsn, time_us, payload_checksum })
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        xxh3_64(payload) == self.payload_checksum
    }
}
