//! Fixed-point numbers with the range and the precision of Cedar's `decimal`. A conversion is exact,
//! or it fails.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

const FRACTION_DIGITS: u32 = 4;
const SCALE: u64 = 10_u64.pow(FRACTION_DIGITS);
/// An `f64` preserves every literal with at most this many significant digits.
const MAX_FLOAT_DIGITS: usize = f64::DIGITS as usize;

/// A number with four fractional digits, as a count of ten-thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Decimal(i64);

impl Decimal {
    /// Zero.
    pub const ZERO: Self = Self(0);
    /// 922337203685477.5807.
    pub const MAX: Self = Self(i64::MAX);

    /// Converts a JSON number, or a string that contains a number literal. Returns `None` for any
    /// other value, and for one that has no exact decimal.
    ///
    /// A float is read from its shortest representation, which is also what is displayed, hashed and
    /// sent. It is refused beyond `MAX_FLOAT_DIGITS`, where the parser may have changed a digit.
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::Number(number) => Literal::parse(&number.to_string())
                .filter(|literal| !number.is_f64() || literal.digits.len() <= MAX_FLOAT_DIGITS)?
                .to_decimal(),
            Value::String(text) => Self::parse(text),
            _ => None,
        }
    }

    /// Parses a number literal. Returns `None` if `text` is not one, or has no exact decimal.
    pub fn parse(text: &str) -> Option<Self> {
        Literal::parse(text)?.to_decimal()
    }

    /// Returns `None` on overflow.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.0.checked_add(other.0).map(Self)
    }

    /// Returns `None` on overflow.
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.0.checked_sub(other.0).map(Self)
    }

    /// The argument of Cedar's `decimal()`, which requires a fraction.
    pub(super) fn to_cedar_literal(self) -> String {
        let (sign, magnitude) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        format!("{sign}{}.{:04}", magnitude / SCALE, magnitude % SCALE)
    }
}

/// Formats an integer without a fraction, and any other value with two to four fractional digits.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let literal = self.to_cedar_literal();
        let trimmed = [".0000", "00", "0"].iter().find_map(|zeros| literal.strip_suffix(zeros));
        f.write_str(trimmed.unwrap_or(&literal))
    }
}

/// Whether `value` is a JSON number, or a string that contains a number literal.
pub(super) fn is_numeric(value: &Value) -> bool {
    value.is_number() || value.as_str().and_then(Literal::parse).is_some()
}

/// A number literal whose magnitude is `digits` × 10^`exponent`.
struct Literal {
    is_negative: bool,
    /// Without leading and trailing zeros, and so empty for zero.
    digits: String,
    exponent: i64,
}

impl Literal {
    fn parse(text: &str) -> Option<Self> {
        let magnitude = text.strip_prefix('-').unwrap_or(text);
        let (mantissa, exponent) = magnitude.split_once(['e', 'E']).unwrap_or((magnitude, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        if !is_digits(whole) || !is_digits(fraction) {
            return None;
        }
        let all_digits = [whole, fraction].concat();
        let significant = all_digits.trim_end_matches('0');
        let shift = i64::try_from(significant.len()).ok()? - i64::try_from(whole.len()).ok()?;
        Some(Self {
            is_negative: magnitude.len() < text.len(),
            digits: significant.trim_start_matches('0').to_owned(),
            exponent: exponent.parse::<i64>().ok()?.saturating_sub(shift),
        })
    }

    fn to_decimal(&self) -> Option<Decimal> {
        if self.digits.is_empty() {
            return Some(Decimal::ZERO);
        }
        let power = u32::try_from(self.exponent.saturating_add(FRACTION_DIGITS.into())).ok()?;
        let units = self.digits.parse::<i128>().ok()?.checked_mul(10_i128.checked_pow(power)?)?;
        i64::try_from(if self.is_negative { -units } else { units }).ok().map(Decimal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert_json(text: &str) -> Option<Decimal> {
        Decimal::from_json(&serde_json::from_str(text).unwrap())
    }

    #[test]
    fn a_conversion_is_exact_or_fails() {
        for (json, expected) in [
            ("19.99", Some("19.99")),
            ("1000.10", Some("1000.10")),
            ("-0.0005", Some("-0.0005")),
            ("0.125", Some("0.125")),
            ("-0.0", Some("0")),
            ("1e3", Some("1000")),
            ("1999E-2", Some("19.99")),
            ("922337203685477", Some("922337203685477")),
            ("99999999999.9999", Some("99999999999.9999")),
            ("\"922337203685477.5807\"", Some("922337203685477.5807")),
            ("\"-922337203685477.5808\"", Some("-922337203685477.5808")),
            ("\"007.500000\"", Some("7.50")),
            ("\"922337203685477.5808\"", None),
            ("922337203685478", None),
            ("900719925474.0993", None),
            ("0.00001", None),
            ("0.30000000000000004", None),
            ("1e300", None),
            ("\"1e9223372036854775807\"", None),
            ("\"1,000\"", None),
            ("\"1.\"", None),
            ("\"\"", None),
            ("null", None),
        ] {
            assert_eq!(convert_json(json).map(|it| it.to_string()).as_deref(), expected, "{json}");
        }
    }

    #[test]
    fn every_literal_of_fifteen_digits_survives_the_json_parser() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bound = 10_i64.pow(random.u32(1..=15));
            let expected = Decimal(random.i64(1 - bound..bound) * 10_i64.pow(random.u32(0..4)));
            assert_eq!(convert_json(&expected.to_cedar_literal()), Some(expected));
            assert_eq!(Decimal::parse(&expected.to_string()), Some(expected));
        }
    }
}
