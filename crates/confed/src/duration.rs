//! Durations in flags.

use confed_api::GoDuration;

/// Parses a duration as Go does. For days and weeks, which Go lacks, the error gives the hours.
pub(crate) fn parse(text: &str) -> Result<GoDuration, String> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_are_refused_with_what_to_write_instead() {
        assert_eq!(parse("720h"), Ok(GoDuration::from_secs(30 * 24 * 3600)));
        for (text, remedy) in [
            ("30d", "write 720h"),
            ("1w", "write 168h"),
            ("1d12h", "a day is 24h"),
            ("4000000000d", "a day is 24h"),
            ("30", "such as 30s, 5m or 1h30m"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
