//! The demo and the benchmark: `make demo` and `make bench`.

mod bench;
mod demo;

use clap::Parser;

/// Runs confed against real API servers on this machine.
#[derive(Parser)]
enum Command {
    /// Federate a sample from a host to three members.
    Demo(demo::Arguments),
    /// Measure confed against a client that writes straight to the members.
    Bench(bench::Arguments),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Demo(arguments) => demo::run(arguments).await,
        Command::Bench(arguments) => bench::run(arguments).await,
    }
}
