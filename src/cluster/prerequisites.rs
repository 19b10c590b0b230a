//! Makes what an addon needs beside its manifest, and never overwrites any of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use kube::core::params::PatchParams;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use serde::de::IgnoredAny;
use serde_json::json;

use super::Cluster;
use super::objects::apply_request;
use super::request::METADATA;
use crate::addon::pki::pki_ids;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::OWN_MANAGER;
use crate::k8s::object::Object;

impl Cluster {
    pub async fn create_namespace(
        &self,
        namespaces: &ApiResource,
        name: &str,
    ) -> Result<(), ApiError> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.create_if_absent(namespaces, &Object::new(&namespace, 0))
            .await
    }

    pub async fn create_ca(&self, secrets: &ApiResource, addon: &str) -> Result<(), ApiError> {
        let secret = ca_secret(addon, Timestamp::now())
            .map_err(|error| ApiError::Unanswered(format!("cannot make a CA: {error}")))?;
        self.create_if_absent(secrets, &secret).await
    }

    /// The server holds a `POST` of a newly established kind for 2 s, so this is an apply. It is not
    /// forced: should someone have made a different Issuer meanwhile, theirs stands.
    pub async fn create_issuer(&self, issuers: &ApiResource, addon: &str) -> Result<(), ApiError> {
        match self
            .call::<IgnoredAny>(&apply_request(
                issuers,
                &issuer(addon),
                &PatchParams::apply(OWN_MANAGER),
                METADATA,
            )?)
            .await
        {
            Err(error) if error.rejection() != Rejection::Conflict => Err(error),
            _ => Ok(()),
        }
    }
}

/// A new ECDSA CA, good for ten years like kOps's.
fn ca_secret(addon: &str, now: Timestamp) -> Result<Object, rcgen::Error> {
    let date = |days_from_now: i64| {
        let date = (now + SignedDuration::from_hours(24 * days_from_now))
            .to_zoned(jiff::tz::TimeZone::UTC);
        rcgen::date_time_ymd(
            date.year().into(),
            date.month().unsigned_abs(),
            date.day().unsigned_abs(),
        )
    };
    let mut request = CertificateParams::default();
    request.distinguished_name = DistinguishedName::new();
    request.distinguished_name.push(DnType::CommonName, addon);
    request.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    request.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    // Backdated, for nodes whose clocks run behind.
    request.not_before = date(-2);
    request.not_after = date(3650);
    let key = KeyPair::generate()?;
    let data = json!({"tls.crt": STANDARD.encode(request.self_signed(&key)?.pem()), "tls.key": STANDARD.encode(key.serialize_pem())});
    let [secret, _] = pki_ids(addon);
    let metadata = json!({"name": secret.name, "namespace": secret.namespace});
    Ok(Object::new(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/tls", "data": data}),
        0,
    ))
}

fn issuer(addon: &str) -> Object {
    let [secret, _] = pki_ids(addon);
    let metadata = json!({"name": addon, "namespace": secret.namespace});
    Object::new(
        &json!({"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": metadata, "spec": {"ca": {"secretName": secret.name}}}),
        0,
    )
}
