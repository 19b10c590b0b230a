//! Keeps a Kubernetes cluster's addons at the versions that a channel file declares.

#![allow(dead_code)]

// Words

mod jsonpath;

mod object;

mod text;

mod health_rule;

// Documents

// Rules

// Decisions

// Presentation

// The outside

mod detached;

mod proxy;

mod retry;

mod source;

mod cluster;

// One pass

// Entry points
