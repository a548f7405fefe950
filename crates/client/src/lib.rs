//! Talking to one Kubernetes cluster.
