//! Substitution, patches and durations, on awkward and on random input.

use confed_api::{GoDuration, Problem};
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use crate::{seeded, world::*};

fn render(text: &str, overrides: Value) -> Result<Value, Problem> {
    let mut host = HostObjects { objects: [config_map("a", json!({}), text)].into(), unread: None };
    let sources = json!([{"kind": "ConfigMap", "name": "a", "substitute": true}]);
    let plan = plan(
        &mut host,
        Some("shop"),
        "p",
        &json!({"sources": sources, "placement": {"selector": {}}, "overrides": overrides}),
    );
    let mut member = member("eu-1", json!({"example.com/zone": "z", "loop": "${member.name}"}));
    member.annotations.insert("large".into(), "x".repeat(200_000));
    plan.immediate
        .render(&plan.immediate.items[&key("a")], &member, &key("a"))
        .map(|body| body.to_value())
}

fn substituted(text: &str) -> Result<Value, Problem> {
    render(text, json!([])).map(|mut body| body["data"]["v"].take())
}

#[test]
fn substitution_knows_four_placeholders_and_an_escape() {
    for (text, expected) in [
        ("${member.name}.${target.namespace}/${member.labels.example.com/zone}", "eu-1.shop/z"),
        ("$${member.name} $${member.labels.absent}", "${member.name} ${member.labels.absent}"),
        (
            "${HOME} $${HOME} ${member} ${member.labels.} ${ member.name } $$ ${",
            "${HOME} $${HOME} ${member} ${member.labels.} ${ member.name } $$ ${",
        ),
        ("${X:-${member.name}}", "${X:-eu-1}"),
        ("${member.labels.loop}", "${member.name}"),
    ] {
        assert_eq!(substituted(text).unwrap(), expected);
    }
    assert_eq!(
        substituted("${member.labels.absent}").unwrap_err().message,
        "the MemberCluster has no label absent"
    );
}

#[test]
fn small_input_cannot_render_to_something_huge_or_deep() {
    assert_eq!(
        substituted(&"${member.annotations.large}".repeat(30_000)).unwrap_err().reason,
        "TooLarge"
    );
    let doubling: Vec<_> = (0..100)
        .map(|n| json!({"op": "copy", "from": "/data", "path": format!("/data/k{n}")}))
        .collect();
    assert_eq!(render("x", json!([{"patch": doubling}])).unwrap_err().reason, "TooLarge");
    let wrap = [
        json!({"op": "add", "path": "/outer", "value": {}}),
        json!({"op": "move", "from": "/data", "path": "/outer/x"}),
        json!({"op": "move", "from": "/outer", "path": "/data"}),
    ];
    assert!(
        render("x", json!(vec![json!({"patch": wrap}); 200]))
            .unwrap_err()
            .message
            .contains("nested deeper")
    );
}

fn text() -> impl Strategy<Value = String> {
    let piece = select(vec![
        "$",
        "{",
        "}",
        "${",
        "member.",
        "name",
        "labels.",
        "loop",
        "target.namespace",
        "é",
        "😀",
        "\0",
        "\"",
    ]);
    vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

fn operation() -> impl Strategy<Value = Value> {
    let path = || {
        select(vec![
            "/",
            "/data",
            "/data/v",
            "/data/-",
            "/binaryData/v",
            "/metadata",
            "/metadata/labels",
            "/metadata/name",
            "/kind",
            "/stringData",
            "/immutable",
            "/~",
        ])
    };
    let value = select(vec![
        json!(null),
        json!(1),
        json!("x"),
        json!([]),
        json!({}),
        json!({"a": {"b": null}}),
        json!(true),
    ]);
    (select(vec!["add", "remove", "replace", "move", "copy", "test"]), path(), path(), value)
        .prop_map(
            |(op, path, from, value)| json!({"op": op, "path": path, "from": from, "value": value}),
        )
}

proptest! {
    #![proptest_config(seeded(2048))]

    #[test]
    fn text_with_no_placeholder_stays_as_it_is(text in text()) {
        let result = substituted(&text);
        if !text.contains("${member.") && !text.contains("${target.") {
            prop_assert_eq!(result.unwrap(), text);
        }
    }

    #[test]
    fn any_patch_is_refused_or_gives_a_well_formed_config_map(patch in vec(operation(), 1..4)) {
        if let Ok(body) = render("x", json!([{"patch": patch}])) {
            prop_assert!(body["data"].as_object().into_iter().flatten().all(|(_, value)| value.is_string()));
            prop_assert!(body.as_object().unwrap().keys().all(|field| ["data", "binaryData", "metadata", "immutable"].contains(&field.as_str())));
        }
    }

    #[test]
    fn a_duration_is_refused_or_reads_back_the_same(text in "([0-9]{0,22}\\.?[0-9]{0,3}(ns|us|µs|ms|s|m|h|e|d|-| )?){0,3}") {
        if let Ok(duration) = text.parse::<GoDuration>() {
            let again: GoDuration = duration.to_string().parse().unwrap();
            prop_assert!(duration.get().abs_diff(again.get()).as_micros() < 1);
        }
    }
}
