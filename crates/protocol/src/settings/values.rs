//! The text of a setting, as a value.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use holdfast_model::{Name, parse_duration};

use super::{MILLION, WebhookMode};

/// Go's spellings, as stock flags take them.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}

pub(super) fn webhook(text: &str) -> Result<WebhookMode, String> {
    // YAML 1.1 reads a bare `off` as false, and a flag without a value is true.
    match (text, boolean(text)) {
        ("off", _) | (_, Ok(false)) => Ok(WebhookMode::Off),
        ("record", _) | (_, Ok(true)) => Ok(WebhookMode::Record),
        ("enforce", _) => Ok(WebhookMode::Enforce),
        _ => Err("expected off, record or enforce".to_owned()),
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).map_err(|error| error.to_string())
}

pub(super) fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|period| !period.is_zero()).ok_or("expected more than 0s".to_owned())
}

/// With a longer period, every sample would come after a gap.
pub(super) fn sampling_period(text: &str) -> Result<Duration, String> {
    Some(period(text)?).filter(|gap| gap.as_secs() <= 15 * 60).ok_or("expected 15m at most".to_owned())
}

fn real(text: &str) -> Result<f64, String> {
    let real = f64::from_str(text).ok().filter(|real| real.is_finite() && *real >= 0.0);
    real.ok_or("expected a number that is 0 or more, such as 0.5".to_owned())
}

pub(super) fn millionths(text: &str) -> Result<u32, String> {
    real(text).map(|share| (share * f64::from(MILLION)).round() as u32)
}

pub(super) fn word(text: &str) -> Result<Name, String> {
    (!text.is_empty()).then(|| text.into()).ok_or("expected a value".to_owned())
}

/// It goes into the path of a request, so it must be a name that the API could have.
pub fn object_name(text: &str) -> Result<Name, String> {
    let is_inner = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let is_valid = text.bytes().next().is_some_and(is_inner)
        && text.bytes().all(|byte| is_inner(byte) || b"-.".contains(&byte));
    let expected = "expected a name of lower-case letters, digits, '-' and '.'";
    if is_valid { Ok(text.into()) } else { Err(expected.to_owned()) }
}

/// As Go reads it, where `:8085` is on every interface.
pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    format!("{host}{text}").parse().or(Err("expected IP:PORT or :PORT".to_owned()))
}

/// Parses a rate per second as the interval between events. `None` for a rate of 0.
pub(super) fn interval(text: &str) -> Result<Option<Duration>, String> {
    real(text).map(|rate| (rate > 0.0).then(|| Duration::from_millis((1000.0 / rate).ceil() as u64)))
}

pub(super) fn whole(text: &str) -> Result<u32, String> {
    up_to(u32::MAX, text)
}

pub(super) fn percentage(text: &str) -> Result<u32, String> {
    up_to(100, text)
}

fn up_to(most: u32, text: &str) -> Result<u32, String> {
    let value = u32::from_str(text).ok().filter(|value| *value <= most);
    value.ok_or_else(|| format!("expected a whole number from 0 to {most}"))
}
