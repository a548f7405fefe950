//! The chart, the kustomization, the dashboards and the alerts, on real API servers.

mod agent;
mod alertmanager;
mod alerts;
mod approvals;
mod argocd;
mod chart;
mod cloud_identity;
mod dashboards;
mod helm;
mod host_issuer;
mod kustomize;
mod monitoring;
mod release;
mod rights;
mod tenancy;
mod tenant_commands;

const CONFED: &str = env!("CARGO_BIN_EXE_confed");
