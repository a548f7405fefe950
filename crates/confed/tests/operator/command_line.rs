//! The habits that every command shares.

use std::{io, os::unix::fs::symlink, process::Stdio};

use confed_testbed::{
    Fault, Kubeconfig, Output, Port, Process, Proxy, command, scratch_file, scratch_folder,
};
use serde_json::json;

use crate::operator::setup::{CONFED, Pair, assert_refused};

async fn confed(kubeconfig: &str, arguments: &[&str]) -> Output {
    Process::spawn(command(CONFED).env("KUBECONFIG", kubeconfig).args(arguments)).wait().await
}

#[tokio::test]
async fn kubeconfigs_are_merged_and_contexts_chosen_as_kubectl_does() {
    let pair = Pair::new().await;
    let mut member = pair.member.kubeconfig().value();
    member["current-context"] = "far".into();
    member["contexts"] = json!([{"name": "far", "context": {"cluster": "far", "user": "far"}}]);
    member["clusters"][0]["name"] = "far".into();
    member["users"][0]["name"] = "far".into();
    let member = scratch_file("member", member.to_string());
    let host = pair.host.kubeconfig().file().display().to_string();
    let blank = scratch_file("blank", "current-context: \"\"\nclusters: null\n");
    let list = format!("{}:{}:{host}.missing:{host}", blank.display(), member.display());

    let join = ["join", "eu-1", "--member-context=far", "--federation", &pair.federation];
    assert_refused(confed(&list, &join).await, "the host has no MemberCluster CRD");
    confed(&list, &[&["--context", "test"], &join[..]].concat()).await.success();
    assert_eq!(pair.host.names("MemberCluster", "").await, ["eu-1"]);

    let unknown = confed(&list, &["unjoin", "eu-1", "--context=near"]).await;
    assert_refused(unknown, "has no context \"near\"; it has: far, test");
    let flag = confed(&list, &["unjoin", "eu-2", "--kubeconfig", &host]).await;
    assert_refused(flag, "there is no member \"eu-2\"");
}

#[tokio::test]
async fn a_bad_kubeconfig_is_named_but_never_quoted() {
    let file = scratch_file("broken", "users:\n- name: a\n  user: {token: hunter2, [}\n");
    let output = confed(file.to_str().unwrap(), &["takeover"]).await;
    assert!(!output.stderr.contains("hunter2"), "{output:?}");
    assert_refused(output, &format!("{}:3: this is not a valid kubeconfig", file.display()));
    let missing = confed(&format!("{}.missing", file.display()), &["takeover"]).await;
    assert_refused(missing, "KUBECONFIG names no file that exists");
}

#[tokio::test]
async fn as_a_plugin_it_calls_itself_kubectl_confed() {
    let plugin = scratch_folder("plugin").join("kubectl-confed");
    symlink(CONFED, &plugin).unwrap();
    let help = Process::spawn(command(plugin).args(["join", "--help"])).wait().await.success();
    assert!(help.contains("Usage: kubectl confed join"), "{help}");
    assert!(!help.contains('\x1b'), "colour in a pipe: {help:?}");
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut check = command(CONFED);
    check.args(["operator", "--check-settings"]).arg(scratch_file("settings", "resync: 1m"));
    let output = check.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[tokio::test]
async fn a_plugin_that_fails_or_is_missing_has_its_say() {
    let closed = Port::reserve();
    let nowhere = Kubeconfig::new(&format!("https://{}", closed.address()), "", "");
    let missing = scratch_folder("plugin").join("login");
    for (mut exec, expected) in [
        (
            json!({"command": "sh", "args": ["-c", "echo 'session expired' >&2; exit 3"]}),
            "session expired",
        ),
        (
            json!({"command": missing, "installHint": "Install it with\nbrew"}),
            "Install it with brew",
        ),
        (
            json!({"command": "echo", "args": ["hunter2"]}),
            "the exec plugin echo gave neither a token",
        ),
    ] {
        exec["interactiveMode"] = "Never".into();
        let file = nowhere.clone().with_user(json!({"exec": exec})).file();
        let output = confed(file.to_str().unwrap(), &["takeover"]).await;
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
        assert_refused(output, expected);
    }
}

#[tokio::test]
async fn join_waits_for_a_slow_plugin_and_for_a_server_that_asks_it_to() {
    let pair = Pair::new().await;
    let proxy = Proxy::start(&pair.member);
    proxy.inject_times(1, Fault::Throttle(1), |_| true);
    let answer = json!({"status": {"token": pair.member.kubeconfig().token(), "expirationTimestamp": "2020-01-01T00:00:00Z"}});
    let exec =
        json!({"command": "sh", "args": ["-c", r#"sleep 11; echo "$0""#, answer.to_string()]});
    pair.join_as("eu-1", &proxy.kubeconfig().with_user(json!({"exec": exec})), &[]).await.success();
    assert_eq!(pair.host.names("MemberCluster", "").await, ["eu-1"]);
}
