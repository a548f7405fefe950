//! Propagations, on real API servers.

mod chaos;
mod content;
mod controllers;
mod copying;
mod dependencies;
mod differential;
mod fights;
mod health;
mod kinds;
mod memory;
mod modes;
mod namespaces;
mod outages;
mod overrides;
mod ownership;
mod pruning;
mod samples;
mod schema;
mod setup;
mod stored;
mod tenants;
mod unknown;
