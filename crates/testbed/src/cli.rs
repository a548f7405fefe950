//! Running confed's commands.

use std::path::PathBuf;
use std::process::Command;

use crate::kubeconfig::Kubeconfig;
use crate::process::{Output, Process, command};

/// The confed binary, with `KUBECONFIG` naming a host.
#[derive(Clone, Debug)]
pub struct Cli {
    binary: PathBuf,
    kubeconfig: PathBuf,
}

impl Cli {
    /// Tests pass `env!("CARGO_BIN_EXE_confed")`.
    pub fn new(binary: impl Into<PathBuf>, host: &Kubeconfig) -> Self {
        Self { binary: binary.into(), kubeconfig: host.file() }
    }

    /// The command, to change and give to [`Process`].
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut confed = command(&self.binary);
        confed.env("KUBECONFIG", &self.kubeconfig).args(arguments);
        confed
    }

    /// Starts a command that keeps running, such as `status --watch`.
    pub fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    /// Runs a command to its end.
    pub async fn run(&self, arguments: &[&str]) -> Output {
        self.spawn(arguments).wait().await
    }

    /// Runs a command to its end, with `input` on its standard input.
    pub async fn run_with_input(&self, arguments: &[&str], input: &str) -> Output {
        Process::spawn_with_input(&mut self.command(arguments), input).wait().await
    }
}
