//! One file for each command: its flags, and how it prints.
