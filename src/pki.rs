//! What `needsPKI` asks for: a self-signed CA, and a cert-manager Issuer that uses it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use serde_json::json;

use crate::object::{Object, ObjectId};

const NAMESPACE: &str = "kube-system";

/// The Secret, then the Issuer.
pub fn pki_ids(addon: &str) -> [ObjectId; 2] {
    [
        ObjectId::new("", "Secret", NAMESPACE, &format!("{addon}-ca")),
        ObjectId::new("cert-manager.io", "Issuer", NAMESPACE, addon),
    ]
}

/// A new ECDSA P-256 CA, good for ten years like kOps's.
pub fn ca_secret(addon: &str, now: Timestamp) -> Result<Object, rcgen::Error> {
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
    (request.not_before, request.not_after) = (date(-2), date(3650));
    let key = KeyPair::generate()?;
    let data = json!({"tls.crt": STANDARD.encode(request.self_signed(&key)?.pem()), "tls.key": STANDARD.encode(key.serialize_pem())});
    let [secret, _] = pki_ids(addon);
    let metadata = json!({"name": secret.name, "namespace": NAMESPACE});
    Ok(Object::new(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/tls", "data": data}),
        0,
    ))
}

pub fn issuer(addon: &str) -> Object {
    let [secret, _] = pki_ids(addon);
    let metadata = json!({"name": addon, "namespace": NAMESPACE});
    Object::new(
        &json!({"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": metadata, "spec": {"ca": {"secretName": secret.name}}}),
        0,
    )
}
