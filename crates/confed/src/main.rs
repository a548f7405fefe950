//! The `confed` command.

fn main() {}
