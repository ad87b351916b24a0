//! A large CSV file, through each engine's own tool.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use balde_testkit::{Program, Server, status_bytes};
use bson::{DateTime, doc};
use fastrand::Rng;
use tempfile::TempDir;

use super::Options;
use super::data::DATABASE;

const FILE_BYTES: f64 = 1e9;
const DEVICES: usize = 500;
const COLLECTION: &str = "readings";
const HEADER: &str = "time,device,temperature,humidity,pressure,battery,signal,status";
/// mongoimport loads nothing into a time series without these.
const TYPED_HEADER: &str = "ts.date_go(2006-01-02T15:04:05Z),meta.device.string(),temperature.double(),\
    humidity.double(),pressure.double(),battery.int32(),signal.int32(),status.string()";

pub struct Import {
    pub rows_per_second: f64,
    /// Of the tool, not the server.
    pub peak_memory_bytes: u64,
}

/// Returns the number of rows.
fn write_file(path: &Path, options: &Options) -> Result<usize> {
    let (mut file, mut rng) = (BufWriter::new(File::create(path)?), Rng::with_seed(options.seed));
    let (mut levels, mut minutes) = ([[200, 500, 10_130]; DEVICES], 0);
    writeln!(file, "{HEADER}")?;
    while (file.stream_position()? as f64) < FILE_BYTES * options.scale {
        let time = DateTime::from_millis(1_700_000_000_000 + minutes * 60_000).try_to_rfc3339_string()?;
        for (device, own) in levels.iter_mut().enumerate() {
            own.iter_mut().for_each(|level| *level += rng.i32(-3..=3));
            let [temperature, humidity, pressure] = own.map(|level| f64::from(level) / 10.0);
            let (battery, signal) = (100 - minutes / 500 % 100, rng.i32(-90..-40));
            let status = if rng.u8(..50) == 0 { "warning" } else { "ok" };
            writeln!(
                file,
                "{time},device-{device},{temperature:.1},{humidity:.1},{pressure:.1},{battery},{signal},{status}"
            )?;
        }
        minutes += 1;
    }
    Ok(minutes as usize * DEVICES)
}

fn tool(engine: &Program, server: &Server, file: &Path, options: &Options) -> Result<Command> {
    let uri = format!("--uri=mongodb://{}", server.address());
    if let Program::Balde(balde) = engine {
        let mut command = Command::new(balde);
        command.arg("import").arg(file).args([uri, format!("--to={DATABASE}.{COLLECTION}")]);
        return Ok(command);
    }
    let layout = doc! { "timeField": "ts", "metaField": "meta", "granularity": "minutes" };
    server.connect()?.run(DATABASE, doc! { "create": COLLECTION, "timeseries": layout })?;
    let mut rows = File::open(file)?;
    rows.seek_relative(HEADER.len() as i64 + 1)?;
    let mut command = Command::new(options.servers.database_tools()?.join("mongoimport"));
    command.args([&uri, "--db", DATABASE, "--collection", COLLECTION, "--type=csv", "--quiet"]);
    command.args(["--columnsHaveTypes", "--fields", TYPED_HEADER, "--numInsertionWorkers=2"]).stdin(rows);
    Ok(command)
}

pub fn measure(engines: &[Program], options: &Options) -> Result<Vec<Import>> {
    let folder = TempDir::new()?;
    let file = folder.path().join("readings.csv");
    let rows = write_file(&file, options)?;
    let on_engine = |engine: &Program| {
        eprintln!("importing {rows} rows into {}", engine.name());
        let server = Server::start(engine, &[])?;
        let mut command = tool(engine, &server, &file, options)?;
        let (start, mut child, mut peak_memory_bytes) =
            (Instant::now(), command.stdout(Stdio::null()).spawn()?, 0);
        while child.try_wait()?.is_none() {
            peak_memory_bytes = status_bytes(&child, "VmHWM:").unwrap_or(peak_memory_bytes);
            std::thread::sleep(Duration::from_millis(10));
        }
        let rows_per_second = rows as f64 / start.elapsed().as_secs_f64();
        let stored = server.connect()?.run(DATABASE, doc! { "count": COLLECTION })?.get_i32("n")?;
        ensure!(stored as usize == rows, "{} has {stored} of {rows} rows", engine.name());
        Ok(Import { rows_per_second, peak_memory_bytes })
    };
    engines.iter().map(on_engine).collect()
}
