//! The image and the chart on nodes that run real pods. Needs root: run `make test-e2e`.

mod image;
mod lifecycle;
mod nodes;
mod rollout;
