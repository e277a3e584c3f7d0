//! Formats an amount of money by moving its decimal digits, so nothing is rounded.

use iso_currency::Currency;
use serde_json::Value;

/// An amount with more digits, or a larger exponent, is shown only as its exact value.
const MAX_DIGIT_COUNT: usize = 40;

/// Formats `value`, a number or a decimal string, such as `1,000.10 EUR`. It has at least the
/// decimal places of `currency_code`, and all of its own. Returns `None` if `value` is not a decimal
/// or `currency_code` is not three letters.
pub(in crate::console) fn format_amount(
    value: &Value,
    currency_code: &str,
    is_minor_units: bool,
) -> Option<String> {
    let code = currency_code.to_ascii_uppercase();
    if code.len() != 3 || !code.bytes().all(|byte| byte.is_ascii_uppercase()) {
        return None;
    }
    let literal = match value {
        Value::Number(number) => number.to_string(),
        Value::String(text) if !text.contains('e') => text.clone(),
        _ => return None,
    };
    let (sign, magnitude) = literal.strip_prefix('-').map_or(("", &*literal), |rest| ("-", rest));
    let (mantissa, exponent) = magnitude.split_once('e').unwrap_or((magnitude, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    let exponent: isize = exponent.parse().ok()?;
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits(whole)
        || !is_digits(fraction)
        || mantissa.len().max(exponent.unsigned_abs()) > MAX_DIGIT_COUNT
    {
        return None;
    }
    let known_places = Currency::from_code(&code).and_then(Currency::exponent).map(usize::from);
    let places = known_places.unwrap_or(0);
    let shift = exponent - if is_minor_units { places.cast_signed() } else { 0 };
    let padding = "0".repeat(shift.unsigned_abs());
    let digits = [&padding, whole, fraction, &padding].concat();
    let (whole, fraction) =
        digits.split_at_checked((padding.len() + whole.len()).checked_add_signed(shift)?)?;
    let whole = group_digits(&format!("{:0>1}", whole.trim_start_matches('0')));
    let fraction = format!("{:0<places$}", fraction.trim_end_matches('0'));
    let point = if fraction.is_empty() { "" } else { "." };
    let unit = if is_minor_units && known_places.is_none() { "minor units of " } else { "" };
    Some(format!("{sign}{whole}{point}{fraction} {unit}{code}"))
}

/// Inserts a comma between each three of `digits`.
pub(in crate::console) fn group_digits(digits: &str) -> String {
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_have_the_decimal_places_of_their_currency_and_are_never_rounded() {
        for (json, currency, is_minor_units, expected) in [
            ("1000.10", "EUR", false, Some("1,000.10 EUR")),
            ("0.125", "usd", false, Some("0.125 USD")),
            ("-1234567", "JPY", false, Some("-1,234,567 JPY")),
            ("1.5", "KWD", false, Some("1.500 KWD")),
            ("5", "GBP", true, Some("0.05 GBP")),
            ("5000", "JPY", true, Some("5,000 JPY")),
            ("12345", "BHD", true, Some("12.345 BHD")),
            ("18446744073709551615", "USD", true, Some("184,467,440,737,095,516.15 USD")),
            ("1e-7", "EUR", false, Some("0.0000001 EUR")),
            ("1e21", "JPY", false, Some("1,000,000,000,000,000,000,000 JPY")),
            ("\"19.9\"", "EUR", false, Some("19.90 EUR")),
            ("250", "ZZZ", true, Some("250 minor units of ZZZ")),
            ("1e300", "EUR", false, None),
            ("\"1,5\"", "EUR", false, None),
            ("1", "EUR 0", false, None),
            ("null", "EUR", false, None),
        ] {
            let actual =
                format_amount(&serde_json::from_str(json).unwrap(), currency, is_minor_units);
            assert_eq!(actual.as_deref(), expected, "{json} {currency}");
        }
    }
}
