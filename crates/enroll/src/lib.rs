//! Joining members, and importing them from other tools.
