//! The series of preferred numbers that `$bucketAuto` can round its boundaries to.

use balde_value::{Decimal, Type, Value};

use crate::numbers::integer;
use crate::{Result, error};

/// Renard's R80 from 100 up, but with MongoDB's 575 for 580. R40, R20, R10 and R5 are every 2nd,
/// 4th, 8th and 16th of it.
const R80: [u16; 80] = [
    100, 103, 106, 109, 112, 115, 118, 122, 125, 128, 132, 136, 140, 145, 150, 155, 160, 165, 170, 175, 180,
    185, 190, 195, 200, 206, 212, 218, 224, 230, 236, 243, 250, 258, 265, 272, 280, 290, 300, 307, 315, 325,
    335, 345, 355, 365, 375, 387, 400, 412, 425, 437, 450, 462, 475, 487, 500, 515, 530, 545, 560, 575, 600,
    615, 630, 650, 670, 690, 710, 730, 750, 775, 800, 825, 850, 875, 900, 925, 950, 975,
];

/// E12 and E6 are every 2nd and 4th of it.
const E24: [u16; 24] = [
    100, 110, 120, 130, 150, 160, 180, 200, 220, 240, 270, 300, 330, 360, 390, 430, 470, 510, 560, 620, 680,
    750, 820, 910,
];

pub enum Granularity {
    PowersOfTwo,
    /// The numbers from 100 to below 1,000. Each power of ten times one of them is in the series.
    Decade(Vec<u16>),
}

impl Granularity {
    pub fn parse(name: &Value) -> Result<Granularity> {
        let every = |series: &[u16], step| series.iter().copied().step_by(step).collect();
        // The finer E series are equal steps on a logarithmic scale, but the standard has 920 for 919.
        let geometric = |steps: u16| {
            let at = |step| (100.0 * 10f64.powf(f64::from(step) / f64::from(steps))).round() as u16;
            (0..steps).map(at).map(|number| if number == 919 { 920 } else { number }).collect()
        };
        Ok(Granularity::Decade(match name.as_str().unwrap_or_default().to_ascii_uppercase().as_str() {
            "POWERSOF2" => return Ok(Granularity::PowersOfTwo),
            "1-2-5" => vec![100, 200, 500],
            "R5" => every(&R80, 16),
            "R10" => every(&R80, 8),
            "R20" => every(&R80, 4),
            // MongoDB's R40 lacks one number, and its R80 has only those that R40 does not.
            "R40" => R80.into_iter().step_by(2).filter(|&number| number != 335).collect(),
            "R80" => every(&R80[1..], 2),
            "E6" => every(&E24, 4),
            "E12" => every(&E24, 2),
            "E24" => every(&E24, 1),
            "E48" => geometric(48),
            "E96" => geometric(96),
            "E192" => geometric(192),
            _ => return Err(error!(40257, "{name} is not a granularity of $bucketAuto")),
        }))
    }

    /// The numbers of the series around `value`, ascending. They are decimals if it is one.
    fn near(&self, value: &Value, number: f64) -> Vec<Value> {
        let is_decimal = value.ty() == Type::Decimal;
        match self {
            Granularity::PowersOfTwo => {
                let exponent = number.log2().floor() as i32;
                let power = |exponent: i32| match value.ty() {
                    Type::Decimal => Decimal::from(2).pow(i64::from(exponent).into()).into(),
                    _ if (0..63).contains(&exponent) => integer(1 << exponent, Type::Int32),
                    _ => 2f64.powi(exponent).into(),
                };
                (exponent - 2..=exponent + 2).map(power).collect()
            }
            Granularity::Decade(series) => {
                let exponent = number.log10().floor() as i32 - 2;
                let all = (exponent - 1..=exponent + 1)
                    .flat_map(|exponent| series.iter().map(move |&digits| (digits, exponent)));
                let exact = all.map(|(digits, exponent)| Decimal::from_parts(false, digits.into(), exponent));
                exact.map(|exact| if is_decimal { exact.into() } else { exact.to_f64().into() }).collect()
            }
        }
    }

    /// Zero and infinity stay as they are.
    fn round(&self, value: &Value, choose: impl FnOnce(Vec<Value>) -> Option<Value>) -> Value {
        let number = value.as_f64().filter(|number| number.is_finite() && *number > 0.0);
        number.and_then(|number| choose(self.near(value, number))).unwrap_or_else(|| value.clone())
    }

    /// The greatest number of the series that is below `value`.
    pub fn below(&self, value: &Value) -> Value {
        self.round(value, |near| near.into_iter().rfind(|number| number < value))
    }

    pub fn above(&self, value: &Value) -> Value {
        self.round(value, |near| near.into_iter().find(|number| number > value))
    }
}
