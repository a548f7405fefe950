//! Reading the settings ConfigMap and the file in it.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::values::{Settings, describe, quote, version_of};

const FILE: &str = "settings.yaml";
const MAX_BYTES: usize = 64 << 10;

/// Problems are reported together, up to this many.
const MAX_PROBLEMS: usize = 5;

/// What the administrator asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Assigned {
    /// There is no ConfigMap.
    Missing,
    Valid(Settings),
    Invalid {
        version: String,
        error: String,
    },
}

impl Assigned {
    pub(super) fn of(config_map: Option<&ConfigMap>) -> Self {
        let Some(ConfigMap { data, binary_data, .. }) = config_map else { return Self::Missing };
        let text = data.iter().flatten().map(|(key, value)| (key, value.as_bytes()));
        // kubectl stores a file that is not UTF-8 as binary data.
        let binary = binary_data.iter().flatten().map(|(key, value)| (key, value.0.as_slice()));
        let mut files = text.chain(binary);
        let settings = match files.clone().find(|(key, _)| *key != FILE) {
            Some((key, _)) => {
                Err(format!("unknown key {} in the ConfigMap; its one key is {FILE}", quote(key)))
            }
            None => parse(files.next().map_or(&[], |(_, content)| content)),
        };
        settings.map(Self::Valid).unwrap_or_else(|error| Self::Invalid {
            version: version_of(format!("{}{}", json!(data), json!(binary_data)).as_bytes()),
            error,
        })
    }
}

/// A settings file that the operator would accept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckedSettings {
    /// The version that it would get.
    pub version: String,
    /// What it changes from the defaults, as YAML.
    pub changes: String,
}

/// Checks a settings file as the operator would. The error says why it would be refused.
pub fn check_settings(file: &[u8]) -> Result<CheckedSettings, String> {
    parse(file).map(|it| CheckedSettings { version: it.version(), changes: it.canonical() })
}

pub(super) fn parse(file: &[u8]) -> Result<Settings, String> {
    if file.len() > MAX_BYTES {
        return Err(format!("the file has {} bytes, and the limit is {MAX_BYTES}", file.len()));
    }
    // Text pasted from a web page has no-break spaces, which look like any other.
    let text = encoding_rs::UTF_8.decode(file).0.replace('\u{a0}', " ");
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        budget: serde_saphyr::budget! { max_nodes: 1000, max_depth: 8 },
    };
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options)
        .map_err(|error| {
            let error = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            format!("not valid YAML: {error:.200}")
        })?;
    documents.retain(|document| !document.is_null());
    let mut reader = SettingsParser::default();
    match documents.as_slice() {
        [] => {}
        [document] => reader.section("", document),
        _ => return Err("the file has several YAML documents; join them into one".into()),
    }
    reader.problems.truncate(MAX_PROBLEMS);
    if reader.problems.is_empty() { Ok(reader.settings) } else { Err(reader.problems.join("; ")) }
}

#[derive(Default)]
struct SettingsParser {
    settings: Settings,
    problems: Vec<String>,
}

impl SettingsParser {
    /// Reads the mapping whose settings have paths that start with `prefix`.
    fn section(&mut self, prefix: &str, value: &Value) {
        let Some(entries) = value.as_object() else {
            let place = prefix.strip_suffix('.').unwrap_or("the file");
            let found = describe(value);
            return self
                .problems
                .push(format!("{place} must hold `name: value` lines, not {found}"));
        };
        let known = names_under(prefix);
        for (name, value) in entries {
            let path = format!("{prefix}{name}");
            if !known.contains(&name.as_str()) {
                let (path, known) = (quote(&path), known.join(", "));
                self.problems.push(format!("unknown key {path} (known here: {known})"));
            } else if !value.is_null() {
                self.entry(&path, value);
            }
        }
    }

    fn entry(&mut self, path: &str, value: &Value) {
        let field = self.settings.fields().into_iter().find(|(name, _)| *name == path);
        let Some((_, mut field)) = field else { return self.section(&format!("{path}."), value) };
        if let Err(why) = field.set(value) {
            self.problems.push(format!("{path}{why}"));
        }
    }
}

fn names_under(prefix: &str) -> Vec<&'static str> {
    let paths = Settings::default().fields().map(|(path, _)| path);
    let mut names: Vec<_> =
        paths.iter().filter_map(|path| path.strip_prefix(prefix)?.split('.').next()).collect();
    names.dedup();
    names
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use confed_client::Typed;

    use super::*;

    const PLAIN: &str = "limits:\n  qps: 50\nresync: 90s\nlogLevel: debug\n";

    #[test]
    fn consumer_kinds_are_custom_kinds_in_any_order() {
        let kinds = |list: &str| parse(format!("consumerKinds: {list}").as_bytes());
        let settings = kinds("[Rollout.argoproj.io, CloneSet.apps.kruise.io]").unwrap();
        assert_eq!(settings.tuning.consumer_kinds.len(), 2);
        assert_eq!(parse(settings.canonical().as_bytes()), Ok(settings));
        for wrong in
            ["Rollout.argoproj.io", "[rollouts.argoproj.io]", "[Rollout]", "[Job.batch]", "[1]"]
        {
            assert!(kinds(wrong).unwrap_err().contains("such as [Rollout.argoproj.io]"), "{wrong}");
        }
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let expected = parse(PLAIN.as_bytes()).unwrap();
        assert_eq!(expected.tuning.limits.qps, 50);
        assert_eq!(expected.tuning.resync, Duration::from_secs(90));
        let utf16 = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let files: [Vec<u8>; _] = [
            format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")).into(),
            format!("# tuned\n---\n{PLAIN}maxConcurrency: 512 # as is\n---\n").into(),
            "logLevel: DEBUG\nresync: '1m30s'\nlimits: {qps: \"50\", burst: }".into(),
            r#"{"limits": {"qps": 50.0}, "resync": "90s", "logLevel": "debug"}"#.into(),
            [b"# caf\xe9\n", PLAIN.as_bytes()].concat(),
            PLAIN.replace(' ', "\u{a0}").into(),
            utf16,
        ];
        for file in files {
            assert_eq!(parse(&file).as_ref(), Ok(&expected), "{}", file.escape_ascii());
        }
    }

    #[test]
    fn every_setting_survives_its_checkpoint() {
        let file = "limits:\n  qps: 1\n  burst: 2\n  concurrency: 3\nmaxConcurrency: 4\n\
            operationTimeout: 1500ms\nresync: 2h\npollInterval: 7s\nprobeInterval: 8s\n\
            logLevel: warn\nlogFormat: json\nworkerThreads: 9\ntrialPeriod: 11m\n";
        assert_eq!(parse(file.as_bytes()).unwrap().canonical(), file);
    }

    #[test]
    fn the_reference_in_the_manual_shows_every_default() {
        let manual = include_str!("../../../../docs/operations.md");
        let file = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
        assert_eq!(parse(file.as_bytes()), Ok(Settings::default()));
        for (path, _) in Settings::default().fields() {
            assert!(file.contains(&format!("{}: ", path.rsplit('.').next().unwrap())), "{path}");
        }
    }

    #[test]
    fn a_refusal_names_the_cause() {
        let bomb = (1..9).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
            text + &format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))
        });
        for (file, cause) in [
            ("resinc: 1m", "unknown key \"resinc\" (known here: limits, maxConcurrency,"),
            (
                "limits: {qsp: 1}",
                "unknown key \"limits.qsp\" (known here: qps, burst, concurrency)",
            ),
            ("limits: {qps: 0}", "limits.qps must be a whole number from 1 to 1000000, not 0"),
            ("limits: {qps: 1.5}", "not 1.5"),
            ("limits: 5", "limits must hold `name: value` lines, not 5"),
            ("resync: 30", "resync must be a duration with a unit"),
            ("logLevel: off", "not \"off\""),
            ("resync: 1m\nresync: 2m", "line 2"),
            ("resync: 1m\n---\nlogLevel: info", "several YAML documents"),
            ("- resync", "not a list"),
            ("limits: [", "not valid YAML"),
            (&"#".repeat(70_000), "the limit is 65536"),
            (&bomb, "not valid YAML"),
        ] {
            let error = parse(file.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{file:.40}: {error}");
        }
    }

    #[test]
    fn an_empty_config_map_is_the_defaults_and_a_misnamed_file_is_not() {
        for empty in [json!({}), json!({"data": {FILE: "# nothing\n"}})] {
            assert_eq!(
                Assigned::of(Some(&ConfigMap::decode(&empty).unwrap())),
                Assigned::Valid(Settings::default())
            );
        }
        let misnamed = ConfigMap::decode(&json!({"data": {"settings.yml": PLAIN}})).unwrap();
        let misnamed = Assigned::of(Some(&misnamed));
        assert!(matches!(misnamed, Assigned::Invalid { error, .. } if error.contains("s.yml")));
    }
}
