//! Objects of one cluster, held only while something refers to them.
//!
//! Each distinct [`Query`](confed_client::Query) is filled by a list of its own, and then kept
//! current by one watch that all queries of its kind share. Objects that no query matches are
//! dropped as they arrive, so memory follows what is referred to and not what the cluster holds.
//! What one query's list brings also reaches the others, so none holds an older version than another.
//! While that watch is not live, queries are fetched again each time their TTL runs out.
//!
//! The objects of each namespace have a [budget](confed_model::budget). A query that would take its
//! namespace past that holds nothing and says so, until there may be room again.
//!
//! ```no_run
//! use confed_client::{Cluster, Query, WatchMetrics};
//! use confed_model::Kind;
//! use confed_source_cache::{Reference, SourceCache};
//!
//! fn follow(host: Cluster, registry: &prometheus::Registry) -> Reference {
//!     let cache = SourceCache::new(host, WatchMetrics::register(registry), registry);
//!     let query = Query::new(Kind::config_map()).in_namespace("shop").with_label("shared", Some("true"));
//!     let reference = cache.register(query, |change| println!("{change:?}"));
//!     reference.load();
//!     reference
//! }
//! ```

mod budget;
mod cache;
mod contents;
mod dispatcher;
mod entry;
mod fetch;
mod fill;
mod index;
mod kind_watch;
mod reference;

pub use cache::SourceCache;
pub use contents::{Change, View};
pub use reference::Reference;
