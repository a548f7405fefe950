//! Label selectors in their text form, to judge watch events as the server judges a list.

use confed_client::{Cause, Error};
use serde_json::Value;

#[derive(Debug)]
pub(crate) struct Selector(Vec<(String, Test)>);

#[derive(Debug)]
enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    /// Whether keys and values are well formed is left to the server, which sees the same text.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        if text.trim().is_empty() {
            return Ok(Self(Vec::new()));
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        terms.map(requirement).collect::<Option<_>>().map(Self).ok_or_else(|| {
            Error::new(Cause::Invalid, format!("{text:?} is not a label selector, such as a=b"))
        })
    }

    pub(crate) fn matches(&self, labels: &Value) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = labels[key].as_str();
            let is_in = |set: &[String]| set.iter().any(|member| Some(&**member) == value);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(set) => is_in(set),
                Test::NotIn(set) => !is_in(set),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

fn requirement(term: &str) -> Option<(String, Test)> {
    let term = term.trim();
    if let Some(key) = term.strip_prefix('!') {
        return Some((key.trim().to_owned(), Test::Absent));
    }
    let end = term.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(term.len());
    let (key, rest) = (&term[..end], term[end..].trim());
    let one = |value: &str| vec![value.trim().to_owned()];
    let set = |values: &str| {
        let values = values.trim().strip_prefix('(')?.strip_suffix(')')?;
        Some(values.split(',').map(|value| value.trim().to_owned()).collect())
    };
    let test = if rest.is_empty() {
        Test::Exists
    } else if let Some(value) = rest.strip_prefix("!=") {
        Test::NotIn(one(value))
    } else if let Some(value) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
        Test::In(one(value))
    } else if let Some(bound) = rest.strip_prefix('>') {
        Test::Above(bound.trim().parse().ok()?)
    } else if let Some(bound) = rest.strip_prefix('<') {
        Test::Below(bound.trim().parse().ok()?)
    } else if let Some(values) = rest.strip_prefix("notin") {
        Test::NotIn(set(values)?)
    } else {
        Test::In(set(rest.strip_prefix("in")?)?)
    };
    (!key.is_empty()).then(|| (key.to_owned(), test))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_no_selector_is_refused() {
        for text in ["a in b", "a,,b", "=b", "a b", "a>b", "a in (b"] {
            assert_eq!(Selector::parse(text).unwrap_err().cause(), Cause::Invalid, "{text}");
        }
    }
}
