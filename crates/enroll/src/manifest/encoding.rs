//! From bytes to text. Nothing is guessed or replaced, because that would change a value unseen.

use super::Flaw;

pub(super) fn decode(bytes: &[u8]) -> Result<String, Flaw> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err(Flaw::new(1, "the file is in UTF-32; save it as UTF-8"));
        }
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0, 1..=0x7f, ..] | [1..=0x7f, 0, ..] => {
            let cause = "the file looks like UTF-16 without a byte order mark; save it as UTF-8";
            return Err(Flaw::new(1, cause));
        }
        _ => str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
            Flaw::after(&bytes[..error.valid_up_to()], "this is not UTF-8; save the file as UTF-8")
        })?,
    };
    // Files that were joined with `cat` each keep their mark.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Flaw> {
    let broken = |text: &str| {
        Flaw::after(text.as_bytes(), "this is not valid UTF-16; save the file as UTF-8")
    };
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| broken(&text))?);
    }
    if rest.is_empty() { Ok(text) } else { Err(broken(&text)) }
}
