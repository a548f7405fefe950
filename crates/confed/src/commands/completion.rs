//! `confed completion`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{cli::Cli, exit::Exit, print};

/// Print a script that completes commands and flags in your shell
#[derive(Debug, clap::Args)]
#[command(
    alias = "completions",
    after_help = "\
Examples:
  # For this bash session; put it in ~/.bashrc to keep it
  source <(confed completion bash)

  # For zsh, and for fish
  confed completion zsh > \"${fpath[1]}/_confed\"
  confed completion fish > ~/.config/fish/completions/confed.fish"
)]
pub(crate) struct Args {
    /// The shell
    shell: Shell,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "confed", &mut script);
        print::line(String::from_utf8(script)?.trim_end());
        Ok(Exit::Success)
    }
}
