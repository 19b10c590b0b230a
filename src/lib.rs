//! Keeps a Kubernetes cluster's addons at the versions that a channel file declares.

#![allow(dead_code)]

// Words

mod object;

mod text;

// Documents

// Rules

// Decisions

// Presentation

// The outside

mod retry;

// One pass

// Entry points
