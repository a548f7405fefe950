//! Keeps every member's copies right.
