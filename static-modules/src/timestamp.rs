//! The timestamp of a syslog line.

use core::fmt::{self, Display};

const MONTHS: [(&str, i64); 12] = [
    ("Jan", 31),
    ("Feb", 28),
    ("Mar", 31),
    ("Apr", 30),
    ("May", 31),
    ("Jun", 30),
    ("Jul", 31),
    ("Aug", 31),
    ("Sep", 30),
    ("Oct", 31),
    ("Nov", 30),
    ("Dec", 31),
];
const DAY: i64 = 24 * 3600;
/// The calendar repeats after these, which are 400 years.
const DAYS_OF_A_CYCLE: i64 = 146_097;

/// Seconds since 1970, shown in UTC as RFC 3164 has it: `Feb  3 04:05:06`.
pub(crate) struct Timestamp(pub(crate) i64);

impl Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut day = self.0.div_euclid(DAY).rem_euclid(DAYS_OF_A_CYCLE);
        let time = self.0.rem_euclid(DAY) as u32;
        for year in 1970.. {
            let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            for (month, length) in MONTHS {
                let length = length + i64::from(is_leap && month == "Feb");
                if day < length {
                    return write!(
                        f,
                        "{month} {:2} {:02}:{:02}:{:02}",
                        day + 1,
                        time / 3600,
                        time / 60 % 60,
                        time % 60
                    );
                }
                day -= length;
            }
        }
        Err(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::fmt::Write;

    #[test]
    fn it_knows_leap_years_and_goes_past_2038() {
        for (seconds, expected) in [
            (0, "Jan  1 00:00:00"),
            (951_868_799, "Feb 29 23:59:59"),
            (1 << 31, "Jan 19 03:14:08"),
            (4_107_542_400, "Mar  1 00:00:00"),
        ] {
            let mut text = heapless::String::<16>::new();
            write!(text, "{}", Timestamp(seconds)).unwrap();
            assert_eq!(text, expected);
        }
    }
}
