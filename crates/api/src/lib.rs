//! confed's custom resources.
