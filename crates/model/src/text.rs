//! Checks of names, and the cutting of messages.

/// Whether `text` is a DNS label, as the name of a namespace must be.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_dns_subdomain(text)
}

/// Whether `text` is a DNS subdomain, as the names of most objects must be.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253
        && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
        && text.split('.').all(|part| !part.is_empty() && part.trim_matches('-') == part)
}

/// `text`, or if it has more than `longest` bytes, its start and an ellipsis.
pub fn shortened(text: &str, longest: usize) -> String {
    let ellipsis = if text.len() > longest { "…" } else { "" };
    format!("{}{ellipsis}", &text[..text.floor_char_boundary(longest)])
}
