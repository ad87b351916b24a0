//! Resume tokens and cluster times. Both are the commit times of the log, which only grow.

use balde_query::{Code, Result, error};
use balde_value::{Document, Value, doc};

const MICROS: u64 = 1_000_000;
const VERSION: &str = "B1";

/// A place among the events. Its text sorts as it does.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Token {
    pub time_us: u64,
    /// From 1 for the events of that commit, and 0 for the place before them.
    pub event: u32,
    /// Whether it is that of the invalidation which follows the event.
    pub invalidates: bool,
}

/// As a BSON timestamp: the seconds, and the microsecond from 1.
pub fn cluster_time(time_us: u64) -> u64 {
    (time_us / MICROS) << 32 | (time_us % MICROS + 1)
}

impl Token {
    pub fn before(time_us: u64) -> Token {
        Token { time_us, event: 0, invalidates: false }
    }

    pub fn before_cluster_time(timestamp: u64) -> Token {
        Token::before((timestamp >> 32) * MICROS + u64::from(timestamp as u32).saturating_sub(1).min(MICROS))
    }

    pub fn parse(token: &Document) -> Result<Token> {
        let parse = |text: &str| {
            let number =
                u128::from_str_radix(text.strip_prefix(VERSION).filter(|rest| rest.len() == 26)?, 16).ok()?;
            Some(Token {
                time_us: (number >> 40) as u64,
                event: (number >> 8) as u32,
                invalidates: number & 1 == 1,
            })
        };
        let parsed = token.get("_data").as_str().and_then(parse);
        parsed.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "{token} is not a resume token of balde"))
    }

    pub fn to_value(self) -> Value {
        doc! {"_data": format!("{VERSION}{:016X}{:08X}{:02X}", self.time_us, self.event, u8::from(self.invalidates))}.into()
    }
}
