//! The `confed` binary: the operator, and the command line that goes with it.

mod cli;
mod commands;
mod context;
mod exit;
mod kubeconfig;
mod print;

fn main() -> std::process::ExitCode {
    exit::code(cli::Cli::from_env().run())
}
