//! Checks the AWS settings that `reqsign` would pass over, so that a broken login is never
//! replaced by the machine's own identity.

use ini::Ini;
use reqsign_aws_v4::Profile;
use reqsign_core::Context;

use super::environment::variable;
use crate::source::failure::{FetchResult, permanent};

/// Other names that the Go SDK reads these variables by.
pub fn alias(name: &str) -> Option<&'static str> {
    match name {
        "AWS_PROFILE" => Some("AWS_DEFAULT_PROFILE"),
        "AWS_ACCESS_KEY_ID" => Some("AWS_ACCESS_KEY"),
        "AWS_SECRET_ACCESS_KEY" => Some("AWS_SECRET_KEY"),
        _ => None,
    }
}

async fn has_section(context: &Context, setting: &str, default: &str, section: &str) -> bool {
    let path = variable(setting).unwrap_or_else(|| format!("~/.aws/{default}"));
    let bytes = context
        .file_read(&context.expand_home_dir(&path).unwrap_or(path))
        .await
        .unwrap_or_default();
    Ini::load_from_str(&String::from_utf8_lossy(&bytes))
        .is_ok_and(|file| file.section(Some(section)).is_some())
}

pub async fn check(context: &Context, profile: &Profile) -> FetchResult<()> {
    if let Some(name) = context
        .env_var("AWS_PROFILE")
        .filter(|name| name != "default")
        && !has_section(
            context,
            "AWS_CONFIG_FILE",
            "config",
            &format!("profile {name}"),
        )
        .await
        && !has_section(context, "AWS_SHARED_CREDENTIALS_FILE", "credentials", &name).await
    {
        return Err(permanent(format!(
            "AWS_PROFILE names the profile {name:?}, which neither the AWS config file nor the credentials file has"
        )));
    }
    let is_set = |name: &str| context.env_var(name).is_some() || profile.get(name).is_some();
    for (given, needed) in [
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("aws_access_key_id", "aws_secret_access_key"),
        ("aws_secret_access_key", "aws_access_key_id"),
        ("web_identity_token_file", "role_arn"),
        ("source_profile", "role_arn"),
    ] {
        if is_set(given) && !is_set(needed) {
            return Err(permanent(format!("{given} is set, and {needed} is not")));
        }
    }
    Ok(())
}

/// Whether the profile says who to be, so that the machine's identity must not stand in for it.
pub fn names_an_identity(profile: &Profile) -> bool {
    [
        "role_arn",
        "sso_session",
        "sso_start_url",
        "sso_account_id",
        "credential_process",
        "login_session",
    ]
    .iter()
    .any(|key| profile.get(key).is_some())
}
