//! Completions, and mistakes on the command line.

use confed_testbed::{Process, command, propagation};

use super::{CONFED, everywhere, run, shared};

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completion bash)
        complete_words() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _confed confed "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}"; }
        complete_words confed exp; complete_words confed diff --show"#;
    let output = Process::spawn(command("bash").args(["-c", script, CONFED])).wait().await;
    assert_eq!(output.success(), "explain\n--show-secrets\n");
}

#[tokio::test]
async fn a_mistake_is_answered_with_what_to_write_instead() {
    let fleet = shared("habits").await;
    fleet.host.apply(propagation("habits", "misplaced", everywhere("app"))).await;
    for (line, remedy) in [
        ("status misplaced", "did you mean `misplaced -n habits`?"),
        ("status habits/misplaced", "a namespace is given with -n"),
        ("diff --member eu-9", "there is no member \"eu-9\""),
        ("diff --timeout 0s", "such as 30s"),
        ("explain app", "write KIND/NAME"),
        ("explain pod/app", "those are ConfigMap, Deployment.apps, Secret"),
        ("unjoin eu-1 --dry-run", "--purge"),
    ] {
        let output = run(&fleet, line).await;
        assert!(output.code == 2 && output.stderr.contains(remedy), "{output:?}");
    }
}
