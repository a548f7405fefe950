//! The command tree.

use std::{env, path::Path};

use anyhow::Context as _;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{commands, context::Globals, exit::Exit};

const AFTER_HELP: &str = "\
Examples:
  # See the fleet, and find out why a member has the wrong value
  confed status
  confed explain configmap/app -n shop --member eu-1

  # Register a cluster as a member
  confed join eu-1 --member-context eu-1 --label region=eu

  # Use confed as a kubectl plugin, `kubectl confed`
  ln -s \"$(command -v confed)\" ~/.local/bin/kubectl-confed

Exit codes:
  0  success
  1  differences, or something is not healthy
  2  an error
  3  a rollout waits for an approval, with --stop-at-approval";

/// Keeps configuration right across a fleet of Kubernetes clusters
#[derive(Debug, Parser)]
#[command(name = "confed", version, after_help = AFTER_HELP, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

#[derive(Debug, Subcommand)]
enum Command {
    Status(commands::status::Args),
    Diff(commands::diff::Args),
    Explain(commands::explain::Args),
    Dashboard(commands::dashboard::Args),
    Pack(commands::pack::Args),
    Prune(commands::prune::Args),
    Doctor(commands::doctor::Args),
    Operator(commands::operator::Args),
    Join(commands::join::Args),
    Invite(commands::invite::Args),
    Agent(commands::agent::Args),
    RotateHostKey(commands::rotate_host_key::Args),
    Grant(commands::grant::Args),
    Unjoin(commands::unjoin::Args),
    Takeover(commands::takeover::Args),
    Rollout(commands::rollout::Args),
    Hold(commands::hold::Args),
    Import(commands::import::Args),
    Completion(commands::completion::Args),
}

impl Cli {
    /// Parses the process's arguments. Exits on `--help`, `--version` and a usage error.
    pub(crate) fn from_env() -> Self {
        let program = env::args_os().next().unwrap_or_default();
        let is_plugin = Path::new(&program).file_stem().is_some_and(|it| it == "kubectl-confed");
        let command = Self::command().bin_name(if is_plugin { "kubectl confed" } else { "confed" });
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub(crate) fn run(self) -> anyhow::Result<Exit> {
        let globals = &self.globals;
        match self.command {
            Command::Status(args) => block_on(args.run(globals)),
            Command::Diff(args) => block_on(args.run(globals)),
            Command::Explain(args) => block_on(args.run(globals)),
            Command::Dashboard(args) => block_on(args.run(globals)),
            Command::Pack(args) => args.run(globals),
            Command::Prune(args) => block_on(args.run(globals)),
            Command::Doctor(args) => block_on(args.run(globals)),
            Command::Completion(args) => args.run(),
            Command::Operator(args) => args.run(globals),
            Command::Join(args) => block_on(args.run(globals)),
            Command::Invite(args) => block_on(args.run(globals)),
            Command::Agent(args) => block_on(args.run(globals)),
            Command::RotateHostKey(args) => block_on(args.run(globals)),
            Command::Grant(args) => block_on(args.run(globals)),
            Command::Unjoin(args) => block_on(args.run(globals)),
            Command::Takeover(args) => block_on(args.run(globals)),
            Command::Rollout(args) => block_on(args.run(globals)),
            Command::Hold(args) => block_on(args.run(globals)),
            Command::Import(args) => block_on(args.run(globals)),
        }
    }
}

/// Runs `work` on a runtime of its own.
pub(crate) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let result = runtime.block_on(work);
    // A name lookup for a dead member must not hold up the exit.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usage_error_says_what_to_write_instead() {
        for (line, remedy) in [
            ("confed diff --timeout 0s", "such as 30s"),
            ("confed join eu-1 --member-context eu-1 --token-lifetime 30d", "write 720h"),
            ("confed explain app", "write KIND/NAME"),
            ("confed hold cm/app --member eu-1", "--for"),
            ("confed hold cm/app --member eu-1 --for 0s", "--release"),
            ("confed unjoin eu-1 --dry-run", "--purge"),
        ] {
            let error = Cli::try_parse_from(line.split(' ')).unwrap_err();
            assert!(error.exit_code() == 2 && error.to_string().contains(remedy), "{error}");
        }
    }

    #[test]
    fn every_command_is_well_formed_and_has_examples() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("Examples:"), "{} has no examples", command.get_name());
        }
    }
}
