//! From kOps's OpenStack settings to a request for a Keystone v3 token.

use ini::Ini;
use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
#[error(
    "no OpenStack credentials were found; set OS_AUTH_URL with OS_USERNAME and OS_PASSWORD or \
         an application credential, or name a file in OPENSTACK_CREDENTIAL_FILE"
)]
pub struct NoCredentials;

/// Who signs in where, and which entry of the service catalog is Swift.
pub struct Login {
    pub tokens_url: String,
    /// Holds the password.
    pub request: Value,
    pub service: CatalogEntry,
}

#[derive(Debug, PartialEq)]
pub struct CatalogEntry {
    pub kind: String,
    pub name: Option<String>,
    pub region: Option<String>,
    pub interface: String,
}

type GetVariable<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The `OS_` variables are used if they are complete, and otherwise the file.
pub fn login(variable: GetVariable, file: &Ini) -> Result<Login, NoCredentials> {
    let setting = |section: &str, key: &str| {
        let value = file.get_from(Some(section), key);
        value.filter(|value| !value.is_empty()).map(str::to_owned)
    };
    let from_file = |name: &str| setting("Default", key_in_file(name)?);
    let (url, request) = token_request(variable)
        .or_else(|| token_request(&from_file))
        .ok_or(NoCredentials)?;
    let region = variable("OS_REGION_NAME").map(|region| region.trim_matches('\'').to_owned());
    let service = CatalogEntry {
        kind: setting("Swift", "service_type").unwrap_or_else(|| "object-store".to_owned()),
        name: setting("Swift", "service_name"),
        region: region
            .or_else(|| setting("Global", "region"))
            .or_else(|| setting("Swift", "region")),
        interface: setting("Swift", "availability").unwrap_or_else(|| "public".to_owned()),
    };
    let root = super::environment::base_url(&url, "https");
    let root = root.trim_end_matches("/v3").trim_end_matches("/v2.0");
    Ok(Login {
        tokens_url: format!("{root}/v3/auth/tokens"),
        request,
        service,
    })
}

fn key_in_file(variable: &str) -> Option<&'static str> {
    Some(match variable {
        "OS_AUTH_URL" => "identity",
        "OS_USERNAME" => "user",
        "OS_USERID" => "user_id",
        "OS_PASSWORD" => "password",
        "OS_DOMAIN_ID" => "domain_id",
        "OS_DOMAIN_NAME" => "domain_name",
        "OS_TENANT_ID" => "tenant_id",
        "OS_TENANT_NAME" => "tenant_name",
        _ => return None,
    })
}

fn token_request(setting: GetVariable) -> Option<(String, Value)> {
    let url = setting("OS_AUTH_URL")?;
    // `{"id": ..}` or `{"name": ..}`, from the first prefix that has either.
    let reference = |prefixes: &[&str]| {
        let with = |suffix| {
            prefixes
                .iter()
                .find_map(|prefix| setting(&format!("OS_{prefix}_{suffix}")))
        };
        (with("ID").map(|id| json!({"id": id})))
            .or_else(|| with("NAME").map(|name| json!({"name": name})))
    };
    let domain = |own: &str, other: &str| {
        let found = ["DOMAIN", own, other]
            .into_iter()
            .find_map(|prefix| reference(&[prefix]));
        found.unwrap_or_else(|| json!({"id": "default"}))
    };
    let user = setting("OS_USERID")
        .map(|id| json!({"id": id}))
        .or_else(|| {
            let name = setting("OS_USERNAME")?;
            Some(json!({"name": name, "domain": domain("USER_DOMAIN", "PROJECT_DOMAIN")}))
        });
    let auth = if let (Some(mut user), Some(password)) = (user.clone(), setting("OS_PASSWORD")) {
        user["password"] = password.into();
        let mut auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}});
        if let Some(mut project) = reference(&["PROJECT", "TENANT"]) {
            if project.get("id").is_none() {
                project["domain"] = domain("PROJECT_DOMAIN", "USER_DOMAIN");
            }
            auth["scope"] = json!({"project": project});
        }
        auth
    } else {
        // An application credential brings its own scope, and Keystone refuses another.
        let mut credential = reference(&["APPLICATION_CREDENTIAL"])?;
        if credential.get("id").is_none() {
            credential["user"] = user?;
        }
        credential["secret"] = setting("OS_APPLICATION_CREDENTIAL_SECRET")?.into();
        json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
    };
    Some((url, json!({"auth": auth})))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login_with(variables: &str, file: &str) -> Result<Login, NoCredentials> {
        let variable = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_owned())
        };
        login(&variable, &Ini::load_from_str(file).unwrap())
    }

    #[test]
    fn each_way_to_sign_in_makes_its_request() {
        let password = |user| json!({"methods": ["password"], "password": {"user": user}});
        let application = |credential| json!({"methods": ["application_credential"], "application_credential": credential});
        for (variables, auth) in [
            (
                "OS_USERNAME=u OS_PASSWORD=p OS_DOMAIN_NAME=d OS_TENANT_NAME=old OS_PROJECT_NAME=t",
                json!({"identity": password(json!({"name": "u", "password": "p", "domain": {"name": "d"}})),
                    "scope": {"project": {"name": "t", "domain": {"name": "d"}}}}),
            ),
            (
                "OS_USERNAME=u OS_PASSWORD=p OS_USER_DOMAIN_NAME=d OS_PROJECT_DOMAIN_ID=e OS_PROJECT_NAME=t",
                json!({"identity": password(json!({"name": "u", "password": "p", "domain": {"name": "d"}})),
                    "scope": {"project": {"name": "t", "domain": {"id": "e"}}}}),
            ),
            (
                "OS_USERID=1 OS_PASSWORD=p OS_PROJECT_NAME=t OS_TENANT_ID=2",
                json!({"identity": password(json!({"id": "1", "password": "p"})), "scope": {"project": {"id": "2"}}}),
            ),
            (
                "OS_APPLICATION_CREDENTIAL_ID=a OS_APPLICATION_CREDENTIAL_SECRET=s OS_PROJECT_ID=2",
                json!({"identity": application(json!({"id": "a", "secret": "s"}))}),
            ),
            (
                "OS_APPLICATION_CREDENTIAL_NAME=a OS_APPLICATION_CREDENTIAL_SECRET=s OS_USERID=1",
                json!({"identity": application(json!({"name": "a", "secret": "s", "user": {"id": "1"}}))}),
            ),
        ] {
            let login =
                login_with(&format!("OS_AUTH_URL=https://id.test/v3/ {variables}"), "").unwrap();
            assert_eq!(login.tokens_url, "https://id.test/v3/auth/tokens");
            assert_eq!(login.request, json!({"auth": auth}), "{variables}");
        }
    }

    #[test]
    fn incomplete_variables_give_way_to_the_file() {
        let file = "[Default]\nidentity=https://file.test\nuser_id=1\npassword=p\n\
                    [Swift]\nregion=north\navailability=internal\n";
        let login = login_with("OS_AUTH_URL=https://id.test OS_USERNAME=u", file).unwrap();
        assert_eq!(login.tokens_url, "https://file.test/v3/auth/tokens");
        assert_eq!(login.service.region.as_deref(), Some("north"));
        assert_eq!(login.service.interface, "internal");

        let login = login_with("OS_REGION_NAME='south'", file).unwrap();
        assert_eq!(login.service.region.as_deref(), Some("south"));
        assert!(login_with("OS_AUTH_URL=https://id.test", "").is_err());
    }
}
