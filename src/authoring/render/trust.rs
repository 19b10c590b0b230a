//! How a render's certificates and keys belong together, which must hold whatever is kept.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use x509_parser::certificate::X509Certificate;

use super::document::Document;
use crate::k8s::certificates::{Certificate, certificates_of, pem_text};
use crate::k8s::object::ObjectId;

/// An object, one of its fields, and a position among the certificates in that.
type Place = (ObjectId, String, usize);

/// The certificates of a render, and the public halves of its keys.
#[derive(Default)]
pub struct Holdings {
    certificates: BTreeMap<Place, Certificate>,
    keys: BTreeMap<Place, Vec<u8>>,
}

enum Rule {
    SignedBy(Place, Place),
    KeyOf(Place, Place),
    Same(Place, Place),
    /// Its subject and its alternative names.
    IsFor(Place, String),
}

pub struct Rules(Vec<Rule>);

fn parsed(certificate: &Certificate) -> Option<X509Certificate<'_>> {
    Some(
        x509_parser::parse_x509_certificate(&certificate.der)
            .ok()?
            .1,
    )
}

fn is_signed_by(certificate: &Certificate, issuer: &Certificate) -> bool {
    parsed(certificate)
        .zip(parsed(issuer))
        .is_some_and(|(it, issuer)| {
            it.issuer() == issuer.subject()
                && it.verify_signature(Some(issuer.public_key())).is_ok()
        })
}

fn is_key_of(key: &[u8], certificate: &Certificate) -> bool {
    parsed(certificate).is_some_and(|it| it.public_key().raw == key)
}

fn names(certificate: &Certificate) -> String {
    let Some(certificate) = parsed(certificate) else {
        return String::new();
    };
    let others = certificate.subject_alternative_name().ok().flatten();
    let others = others.iter().flat_map(|it| &it.value.general_names);
    let others = BTreeSet::from_iter(others.map(ToString::to_string));
    format!("{} {others:?}", certificate.subject())
}

impl Holdings {
    /// The objects are called what those of `named` are, since a name may be generated too.
    pub fn of(documents: &[Document], named: &[Document]) -> Self {
        let mut holdings = Self::default();
        for (document, named) in documents.iter().zip(named) {
            holdings.add(&named.id(), String::new(), document.value());
        }
        holdings
    }

    fn add(&mut self, id: &ObjectId, path: String, value: &Value) {
        match value {
            Value::Object(fields) => {
                for (key, value) in fields {
                    let key = if key == "stringData" { "data" } else { key };
                    self.add(id, format!("{path}/{key}"), value);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    let name = item["name"].as_str().map_or(index.to_string(), Into::into);
                    self.add(id, format!("{path}/{name}"), item);
                }
            }
            Value::String(field) => {
                let Some(text) = pem_text(field) else { return };
                let place = |index| (id.clone(), path.clone(), index);
                for (index, certificate) in certificates_of(&text).into_iter().enumerate() {
                    self.certificates.insert(place(index), certificate);
                }
                let key = PrivateKeyDer::from_pem_slice(text.as_bytes()).ok();
                let key =
                    key.and_then(|it| Some(any_supported_type(&it).ok()?.public_key()?.to_vec()));
                self.keys.extend(key.map(|key| (place(0), key)));
            }
            _ => {}
        }
    }

    /// The rules for the certificates that the second render does not have, so are generated.
    pub fn rules(&self, second: &Self) -> Rules {
        let mut rules = Vec::new();
        let is_generated =
            |(place, it): &(&Place, &Certificate)| second.certificates.get(*place) != Some(*it);
        for (place, certificate) in self.certificates.iter().filter(is_generated) {
            if second.certificates.get(place).map(names) == Some(names(certificate)) {
                rules.push(Rule::IsFor(place.clone(), names(certificate)));
            }
            for (other, other_certificate) in &self.certificates {
                if other_certificate == certificate {
                    rules.push(Rule::Same(place.clone(), other.clone()));
                } else if is_signed_by(certificate, other_certificate) {
                    rules.push(Rule::SignedBy(place.clone(), other.clone()));
                }
            }
            let keys = self.keys.iter().filter(|it| is_key_of(it.1, certificate));
            rules.extend(keys.map(|(key, _)| Rule::KeyOf(key.clone(), place.clone())));
        }
        Rules(rules)
    }
}

/// The objects whose certificates break a rule.
#[derive(Default)]
pub struct Faults {
    /// Those that are for other names, or will expire soon.
    pub outdated: BTreeSet<ObjectId>,
    /// Those that do not fit their issuer or their key.
    pub unchained: BTreeSet<ObjectId>,
    /// Their issuers, which go only if it is not enough that they do.
    pub issuers: BTreeSet<ObjectId>,
}

impl Rules {
    /// With `now`, a certificate that is about to expire is a fault too.
    pub fn check(&self, held: &Holdings, now: Option<Timestamp>, faults: &mut Faults) {
        let at = |place| held.certificates.get(place);
        for rule in &self.0 {
            match rule {
                Rule::IsFor(place, wanted) if at(place).is_some_and(|it| names(it) != *wanted) => {
                    faults.outdated.insert(place.0.clone());
                }
                Rule::Same(place, _)
                    if at(place).zip(now).is_some_and(|(it, now)| it.is_due(now)) =>
                {
                    faults.outdated.insert(place.0.clone());
                }
                _ => {}
            }
            match rule {
                Rule::SignedBy(place, issuer)
                    if at(place)
                        .zip(at(issuer))
                        .is_some_and(|(it, issuer)| !is_signed_by(it, issuer)) =>
                {
                    faults.unchained.insert(place.0.clone());
                    faults.issuers.insert(issuer.0.clone());
                }
                Rule::KeyOf(key, place)
                    if held
                        .keys
                        .get(key)
                        .zip(at(place))
                        .is_some_and(|(key, it)| !is_key_of(key, it)) =>
                {
                    faults.unchained.extend([key.0.clone(), place.0.clone()]);
                }
                Rule::Same(place, other)
                    if at(place).zip(at(other)).is_some_and(|(a, b)| a != b) =>
                {
                    faults.issuers.insert(place.0.clone());
                }
                _ => {}
            }
        }
    }
}

/// Takes the certificates and keys out of an object, so that none of them is kept.
pub fn forget(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(forget),
        Value::Array(items) => items.iter_mut().for_each(forget),
        Value::String(field) => {
            let Some(text) = pem_text(field) else { return };
            // A password may stand beside them in a file of settings.
            let rest = text.replace("-----BEGIN ", "");
            *value = if text.trim().starts_with("-----") && text.trim().ends_with("-----") {
                Value::Null
            } else if text == *field {
                rest.into()
            } else {
                BASE64_STANDARD.encode(rest).into()
            };
        }
        _ => {}
    }
}
