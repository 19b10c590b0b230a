//! Kubernetes objects, their metadata and the API server's answers, as data.

pub mod api_error;
pub mod built_in;
pub mod certificates;
pub mod discovery;
pub mod dropped_fields;
pub mod duration;
pub mod field_path;
pub mod fields;
pub mod fingerprint;
pub mod jsonpath;
pub mod metadata;
pub mod myers;
pub mod names;
pub mod node_roles;
pub mod object;
pub mod openapi;
pub mod pod;
pub mod redact;
pub mod schema;
pub mod selector;
pub mod strategic_merge;
pub mod text;
