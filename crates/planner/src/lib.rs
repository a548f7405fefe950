//! Every decision that confed makes, as pure functions.
