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

/// With a large fleet, glibc's allocator takes a fifth of the operator's CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    exit::code(cli::Cli::from_env().run())
}
