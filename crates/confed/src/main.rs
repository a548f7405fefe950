//! The `confed` binary: the operator, and the command line that goes with it.

mod cli;
mod commands;
mod confirm;
mod context;
mod exit;
mod inspecting;
mod interrupt;
mod joining;
mod kubeconfig;
mod object_name;
mod output;
mod parse;
mod print;
#[cfg(test)]
mod reference;
mod table;

fn main() -> std::process::ExitCode {
    exit::code(cli::Cli::from_env().run())
}
