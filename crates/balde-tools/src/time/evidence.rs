//! What the values of a column say of its format.

use balde_value::Value;

use super::spelling::{self, Date};
use super::{Format, Order, Written, as_text, resolve, since_epoch, split_number};

const ORDERS: [Order; 3] = [Order::Ymd, Order::Dmy, Order::Mdy];

#[derive(Clone, Copy, Default)]
struct Votes {
    count: u64,
    range: Option<[i64; 2]>,
    /// Of the times read, so that two formats can be seen to agree.
    sum: i64,
}

impl Votes {
    fn add(&mut self, read: Option<Written>) {
        let Some(Written { ms, .. }) = read else { return };
        let [least, most] = self.range.unwrap_or([ms; 2]);
        *self = Votes {
            count: self.count + 1,
            range: Some([least.min(ms), most.max(ms)]),
            sum: self.sum.wrapping_add(ms),
        };
    }

    fn span(&self) -> i64 {
        self.range.map_or(0, |[least, most]| most.saturating_sub(least))
    }
}

#[derive(Clone, Default)]
pub struct Evidence {
    pub values: u64,
    /// How many are dates already, have a time of day other than midnight, are plain numbers, and repeat the one before.
    pub typed: u64,
    pub with_clock: u64,
    pub numbers: u64,
    pub repeats: u64,
    last_ms: Option<i64>,
    orders: [Votes; 3],
    units: [Votes; 4],
    /// A value that orders read differently.
    contested: Option<String>,
    pub has_short_years: bool,
}

pub enum Verdict {
    Clear(Format),
    /// With a value that shows it.
    Ambiguous(String),
    NoTime,
}

impl Evidence {
    pub fn add(&mut self, value: &Value) {
        match (value, as_text(value)) {
            (Value::Date(ms), _) => {
                (self.values, self.typed, self.with_clock) =
                    (self.values + 1, self.typed + 1, self.with_clock + u64::from(ms % super::DAY_MS != 0));
                self.repeats += u64::from(self.last_ms.replace(*ms) == Some(*ms));
                self.orders
                    .iter_mut()
                    .chain(&mut self.units)
                    .for_each(|votes| votes.add(Some(Written::exact(*ms))));
            }
            (_, text) => self.add_text(&text.unwrap_or_default()),
        }
    }

    pub fn add_text(&mut self, text: &str) {
        self.values += 1;
        if let Some(number) = split_number(text) {
            self.numbers += 1;
            self.units
                .iter_mut()
                .zip([0, 3, 6, 9])
                .for_each(|(votes, exponent)| votes.add(since_epoch(number, exponent, true)));
        }
        let Some(spelled) = spelling::parse(text) else { return };
        // Digits alone pass for a date too easily, unless it is of these centuries.
        if text.bytes().all(|byte| byte.is_ascii_digit())
            && !matches!(spelled.0, Date::Plain([1900..2100, ..]))
        {
            return;
        }
        let readings = ORDERS.map(|order| resolve(spelled, order));
        self.with_clock += u64::from(spelled.1.is_some_and(|clock| clock.ms != 0));
        let ms = readings.iter().flatten().next().map(|read| read.ms);
        self.repeats += u64::from(ms.is_some() && std::mem::replace(&mut self.last_ms, ms) == ms);
        self.has_short_years |= matches!(spelled.0, Date::Short(_));
        self.orders.iter_mut().zip(readings).for_each(|(votes, read)| votes.add(read));
        let mut valid = readings.iter().flatten();
        if self.contested.is_none() && valid.next().is_some_and(|first| valid.any(|other| other != first)) {
            self.contested = Some(text.into());
        }
    }

    /// Whether it can be seen already that the values are no times.
    pub fn is_hopeless(&self) -> bool {
        self.values >= 1000 && self.orders.iter().chain(&self.units).all(|votes| votes.count == 0)
    }

    /// Whether one order reads every value.
    pub fn is_all_spelled(&self) -> bool {
        self.orders.iter().any(|votes| votes.count == self.values)
    }

    /// The format that reads the most values, if that is at least half.
    pub fn verdict(&self) -> Verdict {
        let most = |all: &[Votes]| all.iter().map(|votes| votes.count).max().unwrap_or(0);
        let (spelled, counted) = (most(&self.orders), most(&self.units));
        if 2 * spelled.max(counted) < self.values.max(1) {
            return Verdict::NoTime;
        }
        if counted > spelled {
            let place = self.units.iter().position(|votes| votes.count == counted).unwrap_or(0);
            return Verdict::Clear(Format::Epoch { exponent: 3 * place as u32, is_guessed: true });
        }
        let mut best: Vec<(Order, Votes)> =
            ORDERS.into_iter().zip(self.orders).filter(|(_, votes)| votes.count == spelled).collect();
        // Days that are taken for years spread a month over decades. That tells which end the year is at.
        let narrowest = |is_year_first| {
            best.iter().filter(|own| (own.0 == Order::Ymd) == is_year_first).map(|own| own.1.span()).min()
        };
        if let (true, Some(first), Some(last)) = (self.has_short_years, narrowest(true), narrowest(false))
            && first.max(last) > (first.min(last) * 4).max(300 * super::DAY_MS)
        {
            best.retain(|(order, _)| (*order == Order::Ymd) == (first < last));
        }
        match &self.contested {
            Some(example) if best.iter().any(|(_, votes)| votes.sum != best[0].1.sum) => {
                Verdict::Ambiguous(example.clone())
            }
            _ => Verdict::Clear(Format::Spelled(best[0].0)),
        }
    }
}

impl Verdict {
    /// The format for the values of `what`, or why the user has to give one.
    pub fn into_format(self, what: &str, example: &str) -> anyhow::Result<Format> {
        match self {
            Verdict::Clear(format) => Ok(format),
            Verdict::Ambiguous(value) => anyhow::bail!(
                "day and month cannot be told apart in {what}, as in {value:?}: give --time-format dmy, mdy or ymd"
            ),
            Verdict::NoTime => anyhow::bail!(
                "the times in {what} cannot be read, such as {example}: give --time-format, which is s, ms, us or ns since \
                 1970, excel, or a pattern such as \"%d.%m.%Y %H:%M\""
            ),
        }
    }
}
