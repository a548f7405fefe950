//! Files in ConfigMaps and Secrets that parsed in the last known good, and no longer do.

use std::collections::{BTreeMap, HashMap};

use confed_api::{Problem, Reason};
use confed_manifest::{FileFormat, decode_base64};
use confed_model::json;
use confed_planner::{Content, Item, Member, copy::Body};

const MAX_REPORTED: usize = 5;

/// The first files that `new` breaks, as `members` would get them. With no members, the sources are
/// judged as they are. No message quotes a file.
pub fn broken_files(good: &Content, new: &Content, members: &[&Member]) -> Vec<Problem> {
    let varies = |content: &Content| {
        content.depends_on_members() || content.items.values().any(|item| item.parts().is_some())
    };
    let per_member = !members.is_empty() && (varies(good) || varies(new));
    let views: Vec<_> =
        if per_member { members.iter().copied().map(Some).collect() } else { vec![None] };
    let body = |content: &Content, item: &Item, member: Option<&Member>| match member {
        Some(member) => content.render(item, member, &item.key).ok(),
        None => item.body.clone().ok(),
    };
    let mut items: Vec<_> = new.items.values().filter(|it| it.key.kind().is_config()).collect();
    items.sort_unstable_by_key(|item| &item.key);
    let mut problems = Vec::new();
    for item in items {
        let Some(earlier) = predecessor(item, good, new) else { continue };
        let (mut checked, mut broken) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
        for member in &views {
            let bodies = body(good, earlier, *member).zip(body(new, item, *member));
            let Some((before, after)) = bodies.filter(|(a, b)| a != b) else { continue };
            let messages = checked
                .entry([before.digest(), after.digest()])
                .or_insert_with(|| newly_broken(item, &before, &after));
            messages.iter().for_each(|it| broken.entry(it.clone()).or_default().push(*member));
        }
        problems.extend(broken.into_iter().map(|(message, affected)| {
            let problem = Problem::new(Reason::BrokenFile, message).about(&item.source);
            match affected[0].filter(|_| affected.len() < views.len()) {
                Some(member) => problem.in_member(&member.name),
                None => problem,
            }
        }));
        if problems.len() >= MAX_REPORTED {
            break;
        }
    }
    problems.truncate(MAX_REPORTED);
    problems
}

/// The item of `good` that `item` replaces. Under hashed names, that has another suffix.
fn predecessor<'a>(item: &Item, good: &'a Content, new: &Content) -> Option<&'a Item> {
    fn stem(item: &Item) -> Option<(&str, &str, &str)> {
        Some((item.key.kind().as_str(), item.key.namespace(), item.key.name().rsplit_once('-')?.0))
    }
    let renamed = || {
        let gone = good.items.values().filter(|old| !new.items.contains_key(&old.key));
        gone.filter(|old| stem(old).is_some() && stem(old) == stem(item)).min_by_key(|old| &old.key)
    };
    good.items.get(&item.key).or_else(renamed).map(|old| &**old)
}

fn newly_broken(item: &Item, before: &Body, after: &Body) -> Vec<String> {
    let [before, after] = [before, after].map(|body| files(item, body));
    let broken = after.iter().filter_map(|(name, file)| {
        let (format, earlier) = (FileFormat::of(name)?, before.get(name).filter(|it| *it != file)?);
        let line = format.first_error(file).filter(|_| format.first_error(earlier).is_none())?;
        Some(format!("the key {name} is no longer valid {}, at line {line}", format.name()))
    });
    broken.collect()
}

fn files(item: &Item, body: &Body) -> BTreeMap<String, Vec<u8>> {
    let body = body.to_value();
    let files = json::data(&body).filter(|(_, name, _)| FileFormat::of(name).is_some());
    let decoded = files.filter_map(|(section, name, text)| {
        let is_encoded = section == "binaryData" || item.key.kind().is_secret();
        Some((name.into(), if is_encoded { decode_base64(text)? } else { text.into() }))
    });
    decoded.collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use std::sync::Arc;

    use confed_model::{Kind, ObjectKey};
    use serde_json::{Value, from_value, json};

    use super::*;

    pub(crate) fn content(kind: Kind, name: &str, data: Value, overrides: Value) -> Content {
        let (key, body) = (ObjectKey::new(kind.clone(), "shop", name), json!({"data": data}));
        let item = Item::new(key.clone(), key, "v1", Body::new(&kind, body));
        Content::new([Arc::new(item)], from_value(overrides).unwrap(), None)
    }

    fn config(name: &str, data: Value) -> Content {
        content(Kind::config_map(), name, data, json!([]))
    }

    fn messages(good: &Content, new: &Content) -> Vec<String> {
        broken_files(good, new, &[]).into_iter().map(|it| it.message).collect()
    }

    #[test]
    fn only_a_file_that_parsed_before_is_reported() {
        let good = config("app", json!({"a.json": "{}", "template.json": "{{", "b.txt": "{}"}));
        let data = json!({"a.json": "{\n,", "template.json": "{{{", "b.txt": "{", "new.json": "{"});
        let expected = ["the key a.json is no longer valid JSON, at line 2"];
        assert_eq!(messages(&good, &config("app", data)), expected);
    }

    #[test]
    fn a_file_is_followed_to_a_new_hashed_name_and_into_a_secret() {
        let good = config("app-5f7k2", json!({"a.toml": "a = 1"}));
        assert_eq!(messages(&good, &config("app-9d8m4", json!({"a.toml": "a ="}))).len(), 1);
        assert_eq!(messages(&good, &config("web-9d8m4", json!({"a.toml": "a ="}))).len(), 0);
        let [good, new] = ["e30=", "ew=="]
            .map(|it| content(Kind::secret(), "app", json!({"a.json": it}), json!([])));
        assert_eq!(messages(&good, &new).len(), 1);
    }

    #[test]
    fn a_file_that_an_override_breaks_names_the_member() {
        let members = ["eu", "us"].map(|name| {
            let spec = json!({"credentials": {"secretName": name}});
            Member::new(&from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap())
        });
        let overrides = json!([{"placement": {"members": ["us"]}, "data": {"a.json": "{"}}]);
        let good = config("app", json!({"a.json": "{}"}));
        let new = content(Kind::config_map(), "app", json!({"a.json": "{}"}), overrides);
        let found = broken_files(&good, &new, &members.each_ref());
        assert_eq!(found.iter().map(|it| &*it.member).collect::<Vec<_>>(), ["us"]);
    }
}
