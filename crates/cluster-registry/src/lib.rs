//! Member clusters: credentials, health, claims and watch streams.
