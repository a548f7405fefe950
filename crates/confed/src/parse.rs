//! Parsers of the values that several flags take.

use std::net::SocketAddr;

use confed_api::GoDuration;
use confed_model::text::is_dns_label;

/// Parses a duration as Go does. For days and weeks, which Go lacks, the error gives the hours.
pub(crate) fn duration(text: &str) -> Result<GoDuration, String> {
    text.parse().map_err(|error| match in_hours(text) {
        Some(hours) => format!("the largest unit is h, so write {hours}"),
        None if text.contains(['d', 'w']) => format!("{error}; a day is 24h"),
        None => error,
    })
}

fn in_hours(text: &str) -> Option<GoDuration> {
    let (count, hours) = [('d', 24), ('w', 7 * 24)]
        .into_iter()
        .find_map(|(unit, hours)| Some((text.strip_suffix(unit)?, hours)))?;
    format!("{}h", count.parse::<u32>().ok()?.checked_mul(hours)?).parse().ok()
}

/// Parses a federation's name, which must leave room for the prefixes that confed gives it.
pub(crate) fn federation_name(text: &str) -> Result<String, &'static str> {
    if text.len() > 50 { Err("it may have at most 50 characters") } else { dns_label(text) }
}

pub(crate) fn dns_label(text: &str) -> Result<String, &'static str> {
    let remedy = "use up to 63 lower-case letters, digits and '-', with no '-' at either end";
    is_dns_label(text).then(|| text.to_owned()).ok_or(remedy)
}

/// Also takes `:8080` and `localhost:8080`, as Go programs do.
pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let parsed = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}").parse(),
        Some(("localhost", port)) => format!("127.0.0.1:{port}").parse(),
        _ => text.parse(),
    };
    parsed.map_err(|_| "give an IP address and a port, such as 127.0.0.1:8080 or [::]:8080")
}

pub(crate) fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_are_refused_with_what_to_write_instead() {
        assert_eq!(duration("720h"), Ok(GoDuration::from_secs(30 * 24 * 3600)));
        for (text, remedy) in [
            ("30d", "write 720h"),
            ("1w", "write 168h"),
            ("1d12h", "a day is 24h"),
            ("4000000000d", "a day is 24h"),
            ("30", "such as 30s, 5m or 1h30m"),
        ] {
            let error = duration(text).unwrap_err();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
