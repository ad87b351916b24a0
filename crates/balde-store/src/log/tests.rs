use std::path::Path;

use super::*;
use crate::SystemClock;
use crate::disk::simulated::{Faults, SimDisk};

fn open(disk: &Arc<SimDisk>) -> Result<(Log, Vec<Vec<u8>>)> {
    let mut payloads = Vec::new();
    let mut collect = |entry: Entry| {
        payloads.push(entry.payload.to_vec());
        Ok(())
    };
    let log = Log::open(disk.clone(), Arc::new(SystemClock), "log".into(), 1000, 0, &mut collect)?;
    Ok((log, payloads))
}

fn payload(index: usize) -> Vec<u8> {
    vec![index as u8 + 1; 10 + index * 7]
}

/// Appends until the disk fails, syncing every third record. Returns how many were synced.
fn append_records(disk: &Arc<SimDisk>) -> usize {
    let Ok((log, _)) = open(disk) else { return 0 };
    let mut synced = 0;
    for index in 0..30 {
        let Ok(lsn) = log.append(&mut Frame::new(0, |out| out.extend(payload(index)))) else { break };
        if index % 3 == 2 && log.sync(lsn).is_ok() {
            synced = index + 1;
        }
    }
    synced
}

#[test]
fn synced_records_survive_a_crash_at_any_step() -> Result<()> {
    for step in 0.. {
        let disk = SimDisk::new(Faults { crash: step, ..Faults::NONE });
        let synced = append_records(&disk);
        for seed in 0..8 {
            let rebooted = disk.reboot(seed, Faults::NONE);
            let (log, recovered) = open(&rebooted)?;
            assert!(recovered.len() >= synced, "lost a record at step {step}");
            assert_eq!(recovered, (0..recovered.len()).map(payload).collect::<Vec<_>>());

            log.sync(log.append(&mut Frame::new(0, |out| out.push(0)))?)?;
            assert_eq!(open(&rebooted.reboot(seed, Faults::NONE))?.1, [recovered, vec![vec![0]]].concat());
        }
        if !disk.has_crashed() {
            break;
        }
    }
    Ok(())
}

#[test]
fn damage_before_the_last_sync_is_reported_with_its_place() {
    let files = |disk: &SimDisk| disk.list(Path::new("log")).unwrap();
    let intact = SimDisk::new(Faults::NONE);
    append_records(&intact);
    for index in 0..files(&intact).len() - 1 {
        let disk = intact.reboot(0, Faults::NONE);
        let path = Path::new("log").join(&files(&disk)[index]);
        disk.open(&path).unwrap().write_at(92, b"\xFF").unwrap();
        assert!(matches!(open(&disk), Err(Error::Corrupt { file, offset: 44, .. }) if file == path));
    }

    let disk = SimDisk::new(Faults::NONE);
    let (log, _) = open(&disk).unwrap();
    for index in 0..2 {
        log.sync(log.append(&mut Frame::new(0, |out| out.extend(payload(index)))).unwrap()).unwrap();
    }
    disk.open(&log.path(1)).unwrap().write_at(50, b"\xFF\xFF").unwrap();
    assert!(matches!(open(&disk), Err(Error::Corrupt { offset: 44, .. })));
}

#[test]
fn a_failed_sync_stops_all_writes() {
    // Opening takes five steps, and the first append two.
    let (log, _) = open(&SimDisk::new(Faults { crash: 7, ..Faults::NONE })).unwrap();
    let lsn = log.append(&mut Frame::new(0, |out| out.push(1))).unwrap();
    assert!(matches!(log.sync(lsn), Err(Error::Poisoned(_))));
    assert!(matches!(log.append(&mut Frame::new(0, |out| out.push(2))), Err(Error::Poisoned(_))));
}
