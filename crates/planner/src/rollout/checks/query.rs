//! Filling a member into a query. What is put in stays text, whatever it holds.

use crate::{
    Member,
    copy::{Substitution, is_key},
};

const LONGEST_QUERY: usize = 4096;
const REGEX_SYNTAX: &str = r"\.+*?()|[]{}^$";

/// The query for `member`. With none, it only checks what does not depend on the member.
///
/// The grammar is left to the provider, since dialects differ. Only strings, comments and brackets are read.
pub(super) fn render(query: &str, member: Option<&Member>) -> Result<String, String> {
    let (mut result, mut rest) = (String::new(), query);
    // The open string's quote, and whether a regular expression is in it.
    let mut string: Option<(char, bool)> = None;
    let (mut brackets, mut operator) = (Vec::new(), [' '; 2]);
    while let Some(next) = rest.chars().next() {
        if let Some(name) = placeholder(rest) {
            let (placeholder, after) = rest.split_at(name.len() + 3);
            let Some((quote @ ('"' | '\''), is_regex)) = string else {
                return Err(format!("{placeholder} must be inside single or double quotes"));
            };
            escape(&value_of(name, placeholder, member)?, quote, is_regex, &mut result);
            rest = after;
            continue;
        }
        let mut length = next.len_utf8();
        match (string, next) {
            (Some((quote, _)), _) if next == quote => string = None,
            (Some(('"' | '\'', _)), '\\') => {
                length += rest[1..].chars().next().map_or(0, char::len_utf8);
            }
            (Some(_), _) => {}
            (None, '"' | '\'' | '`') => string = Some((next, matches!(operator, ['=' | '!', '~']))),
            (None, '#') => length = rest.find('\n').unwrap_or(rest.len()),
            (None, '(' | '[' | '{') => brackets.push(next),
            (None, ')' | ']' | '}') => {
                let pair = (brackets.pop(), next);
                if !matches!(pair, (Some('('), ')') | (Some('['), ']') | (Some('{'), '}')) {
                    let position = query[..query.len() - rest.len()].chars().count() + 1;
                    return Err(format!("the {next} at character {position} closes nothing"));
                }
            }
            (None, _) => {}
        }
        if !next.is_whitespace() && next != '#' {
            operator = [operator[1], next];
        }
        result.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    match string.map(|(quote, _)| quote).or(brackets.pop()) {
        Some(open) => Err(format!("a {open} is never closed")),
        None if result.len() > LONGEST_QUERY => Err(format!("it is over {LONGEST_QUERY} bytes")),
        None => Ok(result),
    }
}

/// The name of the placeholder that `text` starts with. `${1}` is none: `label_replace` reads that.
fn placeholder(text: &str) -> Option<&str> {
    let (name, _) = text.strip_prefix("${")?.split_once('}')?;
    name.contains('.').then_some(name)
}

fn value_of(name: &str, placeholder: &str, member: Option<&Member>) -> Result<String, String> {
    let key = name.strip_prefix("member.labels.").or(name.strip_prefix("member.annotations."));
    if name != "member.name" && !key.is_some_and(is_key) {
        return Err(format!(
            "{placeholder} is not ${{member.name}}, ${{member.labels.KEY}} or ${{member.annotations.KEY}}"
        ));
    }
    let Some(member) = member else { return Ok(String::new()) };
    Substitution::new(member, "").in_text(placeholder).map_err(|problem| problem.message)
}

fn escape(value: &str, quote: char, is_regex: bool, result: &mut String) {
    for character in value.chars() {
        if is_regex && REGEX_SYNTAX.contains(character) {
            result.push_str(r"\\");
        }
        match character {
            _ if character == '\\' || character == quote => result.extend(['\\', character]),
            _ if character.is_control() => result.push_str(&format!("\\u{:04x}", character as u32)),
            _ => result.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn what_a_member_puts_into_a_query_stays_text() {
        let metadata = json!({"name": "eu.1", "annotations": {"a": "x\"} or up{b='\\\n"}});
        let resource = json!({"metadata": metadata, "spec": {"credentials": {"secretName": "s"}}});
        let member = Member::new(&from_value(resource).unwrap());
        for (query, expected) in [
            (r#"up{c="${member.name}"}"#, r#"up{c="eu.1"}"#),
            (r#"up{c =~ "${member.name}-.*"}"#, r#"up{c =~ "eu\\.1-.*"}"#),
            (r#"up{c="${member.annotations.a}"}"#, r#"up{c="x\"} or up{b='\\\u000a"}"#),
            ("up{c!~'${member.annotations.a}'}", r#"up{c!~'x"\\} or up\\{b=\'\\\\\u000a'}"#),
            (
                r#"f("${1}", "\")") # it's ${member.name}"#,
                r#"f("${1}", "\")") # it's ${member.name}"#,
            ),
        ] {
            assert_eq!(render(query, Some(&member)).as_deref(), Ok(expected));
        }
        let missing = render("up{c='${member.labels.zone}'}", Some(&member));
        assert_eq!(missing.unwrap_err(), "the MemberCluster has no label zone");
    }

    #[test]
    fn a_malformed_query_is_refused_with_its_cause() {
        for (query, cause) in [
            ("up > ${member.labels.limit}", "must be inside single or double quotes"),
            ("up{c=`${member.name}`}", "must be inside single or double quotes"),
            ("up{c='${member.nmae}'}", "${member.nmae} is not ${member.name}"),
            ("sum(rate(x[5m])", "a ( is never closed"),
            ("up{c=\"a}", "a \" is never closed"),
            ("rate(x[5m)", "the ) at character 10 closes nothing"),
        ] {
            let error = render(query, None).unwrap_err();
            assert!(error.contains(cause), "{query}: {error}");
        }
    }
}
