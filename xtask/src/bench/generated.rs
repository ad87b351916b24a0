//! The generated data sets. A seed decides every byte.

use bson::raw::{CStr, cstr};
use bson::{Document, RawDocumentBuf, doc, rawdoc};
use fastrand::Rng;

use super::data::{Batcher, DataSet};

pub const MINUTE_MS: i64 = 60_000;
pub const HOUR_MS: i64 = 60 * MINUTE_MS;
/// 2025-01-01T00:00:00Z.
pub const START_MS: i64 = 1_735_689_600_000;
pub const CPU_SPAN_MS: i64 = 12 * HOUR_MS;
pub const FLEET_SPAN_MS: i64 = 2_000 * MINUTE_MS;

/// The ordinary collection that describes the fleet's devices.
pub const DEVICES: &str = "devices";

pub const CPU_FIELDS: [&CStr; 10] = [
    cstr!("usage_user"),
    cstr!("usage_system"),
    cstr!("usage_idle"),
    cstr!("usage_nice"),
    cstr!("usage_iowait"),
    cstr!("usage_irq"),
    cstr!("usage_softirq"),
    cstr!("usage_steal"),
    cstr!("usage_guest"),
    cstr!("usage_guest_nice"),
];

const REGIONS: [&str; 9] = [
    "us-east-1",
    "us-west-1",
    "us-west-2",
    "eu-west-1",
    "eu-central-1",
    "ap-southeast-1",
    "ap-southeast-2",
    "ap-northeast-1",
    "sa-east-1",
];

pub fn hostname(number: usize) -> String {
    format!("host_{number}")
}

pub fn device_name(number: usize) -> String {
    format!("device_{number}")
}

/// The `cpu-only` case of the Time Series Benchmark Suite.
pub fn cpu(hosts: usize, seed: u64) -> DataSet {
    let rng = &mut Rng::with_seed(seed);
    let batcher = host_readings(Batcher::new(rng), hosts, CPU_SPAN_MS, rng);
    let index = Some(doc! { "tags.hostname": 1, "time": -1 });
    DataSet { index, numbered_series: hosts, ..batcher.finish("cpu", "seconds") }
}

/// Like `cpu`, for 30 days.
pub fn cpu_month(hosts: usize, seed: u64) -> DataSet {
    let rng = &mut Rng::with_seed(seed);
    host_readings(Batcher::new(rng), hosts, 30 * 24 * HOUR_MS, rng).finish("cpu", "seconds")
}

/// The measurements of `cpu`, in time order.
pub fn cpu_rows(hosts: usize, seed: u64) -> Vec<Vec<u8>> {
    let rng = &mut Rng::with_seed(seed);
    host_readings(Batcher::holding(rng), hosts, CPU_SPAN_MS, rng).into_rows()
}

/// 18,000 rows like those of `cpu`, each in an insert of its own.
pub fn single_inserts(seed: u64) -> DataSet {
    let rng = &mut Rng::with_seed(seed);
    host_readings(Batcher::unbatched(rng), 100, 30 * MINUTE_MS, rng).finish("single inserts", "seconds")
}

fn host_readings(mut batcher: Batcher, hosts: usize, span_ms: i64, rng: &mut Rng) -> Batcher {
    let mut hosts: Vec<_> =
        (0..hosts).map(|number| (host_tags(number, rng), CPU_FIELDS.map(|_| rng.f64() * 100.0))).collect();
    for time_ms in (START_MS..START_MS + span_ms).step_by(10_000) {
        for (tags, usages) in &mut hosts {
            batcher.push(time_ms, tags, |row| {
                for (field, usage) in CPU_FIELDS.iter().zip(usages) {
                    *usage = (*usage + normal(rng)).clamp(0.0, 100.0);
                    row.append(field, *usage as i64);
                }
            });
        }
    }
    batcher
}

fn host_tags(number: usize, rng: &mut Rng) -> RawDocumentBuf {
    let region = pick(rng, &REGIONS);
    rawdoc! {
        "hostname": hostname(number),
        "region": region,
        "datacenter": format!("{region}{}", rng.char('a'..='c')),
        "rack": rng.u8(..100).to_string(),
        "os": pick(rng, &["Ubuntu16.10", "Ubuntu16.04LTS", "Ubuntu15.10"]),
        "arch": pick(rng, &["x64", "x86"]),
        "team": pick(rng, &["SF", "NYC", "LON", "CHI"]),
        "service": rng.u8(..20).to_string(),
        "service_version": rng.u8(..2).to_string(),
        "service_environment": pick(rng, &["production", "staging", "test"]),
    }
}

struct FleetReading {
    arrival_ms: i64,
    time_ms: i64,
    device: usize,
    temperature: f64,
    humidity: f64,
    battery: Option<f64>,
    status: &'static str,
}

/// Devices with unsteady clocks, gaps and late deliveries.
pub fn fleet(devices: usize, seed: u64) -> DataSet {
    let rng = &mut Rng::with_seed(seed);
    let mut readings: Vec<_> = (0..devices).flat_map(|device| device_readings(device, rng)).collect();
    readings.sort_by_key(|reading| reading.arrival_ms);
    let device_tags = |number| {
        let model = pick(rng, &["mk1", "mk2", "mk3"]);
        rawdoc! {
            "device": device_name(number),
            "model": model,
            "site": format!("site_{}", number % 20),
        }
    };
    let tags: Vec<_> = (0..devices).map(device_tags).collect();

    let mut batcher = Batcher::new(rng);
    for reading in readings {
        batcher.push(reading.time_ms, &tags[reading.device], |row| {
            row.append(cstr!("temperature"), reading.temperature);
            row.append(cstr!("humidity"), reading.humidity);
            if let Some(battery) = reading.battery {
                row.append(cstr!("battery"), battery);
            }
            row.append(cstr!("status"), reading.status);
        });
    }
    let index = Some(doc! { "tags.device": 1, "time": -1 });
    let side_table = Some(doc! { "insert": DEVICES, "documents": Vec::from_iter((0..devices).map(device)) });
    DataSet { index, numbered_series: devices, side_table, ..batcher.finish("fleet", "minutes") }
}

/// The devices form a tree, in which each relays the readings of three others.
fn device(number: usize) -> Document {
    let relay = number.checked_sub(1).map(|earlier| device_name(earlier / 3));
    doc! { "_id": device_name(number), "owner": format!("owner_{}", number % 12), "relay": relay }
}

/// Vehicles that wander about Europe and report where they are.
pub fn tracks(vehicles: usize, seed: u64) -> DataSet {
    let rng = &mut Rng::with_seed(seed);
    let mut vehicles: Vec<_> =
        (0..vehicles).map(|n| (rawdoc! { "vehicle": n as i32 }, position(rng))).collect();
    let mut batcher = Batcher::new(rng);
    for time_ms in (START_MS..START_MS + FLEET_SPAN_MS).step_by(MINUTE_MS as usize) {
        for (tags, place) in &mut vehicles {
            *place = place.map(|degrees| round(degrees + 0.01 * normal(rng), 5));
            batcher.push(time_ms, tags, |row| {
                row.append(
                    cstr!("position"),
                    rawdoc! { "type": "Point", "coordinates": [place[0], place[1]] },
                );
                row.append(cstr!("speed"), rng.i32(0..130));
            });
        }
    }
    DataSet { index: Some(doc! { "position": "2dsphere" }), ..batcher.finish("tracks", "minutes") }
}

/// A longitude and a latitude in Europe.
pub fn position(rng: &mut Rng) -> [f64; 2] {
    [20.0 * rng.f64(), 42.0 + 12.0 * rng.f64()]
}

fn device_readings(device: usize, rng: &mut Rng) -> Vec<FleetReading> {
    let first_ms = START_MS + rng.i64(0..MINUTE_MS);
    let (mut temperature, mut humidity, mut battery) = (20.0 + 5.0 * normal(rng), 50.0, 4.2);
    let reading = |due_ms: i64| {
        let time_ms = due_ms + rng.i64(0..400);
        let delay_ms = if rng.f64() < 0.02 { rng.i64(MINUTE_MS..HOUR_MS) } else { 0 };
        temperature += 0.05 * normal(rng);
        humidity = (humidity + 0.2 * normal(rng)).clamp(0.0, 100.0);
        battery -= 0.0005 * rng.f64();
        FleetReading {
            arrival_ms: time_ms + delay_ms,
            time_ms,
            device,
            temperature: round(temperature, 2),
            humidity: round(humidity, 1),
            battery: (rng.f64() >= 0.1).then_some(round(battery, 2)),
            status: if rng.f64() < 0.02 { pick(rng, &["warning", "fault"]) } else { "ok" },
        }
    };
    (first_ms..first_ms + FLEET_SPAN_MS).step_by(MINUTE_MS as usize).map(reading).collect()
}

/// Requests that each log one to five rows, with the request's id in the metaField.
pub fn churn(rows: usize, seed: u64) -> DataSet {
    const REQUESTS_IN_FLIGHT: usize = 100;
    let rng = &mut Rng::with_seed(seed);
    let new_request = |rng: &mut Rng| {
        let tags = rawdoc! {
            "region": pick(rng, &REGIONS),
            "request_id": format!("{:016x}", rng.u64(..)),
            "service": format!("service_{}", rng.u8(..20)),
        };
        (tags, rng.u8(1..=5))
    };
    let mut requests: Vec<_> = (0..REQUESTS_IN_FLIGHT).map(|_| new_request(rng)).collect();

    let mut batcher = Batcher::new(rng);
    let mut time_ms = START_MS;
    for _ in 0..rows {
        time_ms += rng.i64(0..20);
        let request = &mut requests[rng.usize(..REQUESTS_IN_FLIGHT)];
        let (tags, rows_left) = request;
        batcher.push(time_ms, tags, |row| {
            row.append(cstr!("latency_ms"), round((3.0 + normal(rng)).exp(), 1));
            row.append(cstr!("status"), if rng.f64() < 0.03 { 500 } else { 200 });
        });
        *rows_left -= 1;
        if *rows_left == 0 {
            *request = new_request(rng);
        }
    }
    batcher.finish("churn", "seconds")
}

pub fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// A draw from the standard normal distribution, by the Box-Muller transform.
fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

fn round(value: f64, decimals: i32) -> f64 {
    let factor = 10_f64.powi(decimals);
    (value * factor).round() / factor
}
