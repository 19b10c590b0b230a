//! Keeps a Kubernetes cluster's addons at the versions that a channel file declares.

#![allow(dead_code)]

// Words

mod jsonpath;

mod names;

mod object;

mod range;

mod roles;

mod selector;

mod text;

mod yaml;

mod health_rule;

// Documents

mod channel;

mod hash;

mod manifest;

// Rules

mod health;

// Decisions

mod authoring;

mod validate;

// Presentation

mod report;

// The outside

mod detached;

mod proxy;

mod retry;

mod source;

mod cluster;

// One pass

// Entry points
