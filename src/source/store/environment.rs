//! The settings of a store, as environment variables give them.

/// An empty variable is the same as none: kOps passes on those that it has no value for.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An endpoint as people write it, made ready to have `/path` appended.
pub fn base_url(endpoint: &str, default_scheme: &str) -> String {
    let endpoint = endpoint.trim().trim_end_matches('/');
    if endpoint.contains("://") {
        endpoint.to_owned()
    } else {
        format!("{default_scheme}://{endpoint}")
    }
}
