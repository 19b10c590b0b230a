//! Certificates, tokens and kubeconfigs. Keys are P-256, since making RSA keys is slow, and so is
//! checking P-384's signatures.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use serde_json::{Value, json};

/// A certificate and its private key, as PEM.
#[derive(Clone)]
pub struct KeyAndCertificate {
    /// The certificate.
    pub certificate: String,
    /// Its key.
    pub key: String,
}

/// How a kubeconfig's user signs in.
#[derive(Clone)]
pub enum Identity {
    /// With a bearer token.
    Token(String),
    /// With any `user` stanza, such as `{"client-certificate": PATH, "client-key": PATH}`.
    Stanza(Value),
}

/// Signs the API server's certificate and its clients'.
pub struct Authority {
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate() -> Self {
        let key = new_key();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "testkit-ca");
        Self {
            certificate: params.self_signed(&key).expect("a CA").pem(),
            issuer: Issuer::new(params, key),
        }
    }

    pub fn for_server(&self, names: &[&str]) -> KeyAndCertificate {
        let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
        let mut params = CertificateParams::new(names).expect("valid names");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.sign(&params)
    }

    pub fn for_client(
        &self,
        user: &str,
        group: &str,
        lifetime: std::time::Duration,
    ) -> KeyAndCertificate {
        let mut params = CertificateParams::default();
        params.not_after = (std::time::SystemTime::now() + lifetime).into();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let subject = &mut params.distinguished_name;
        subject.push(DnType::CommonName, user);
        subject.push(DnType::OrganizationName, group);
        self.sign(&params)
    }

    pub fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    fn sign(&self, params: &CertificateParams) -> KeyAndCertificate {
        let key = new_key();
        let certificate = params.signed_by(&key, &self.issuer);
        KeyAndCertificate {
            certificate: certificate.expect("a certificate").pem(),
            key: key.serialize_pem(),
        }
    }
}

pub fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a key")
}

pub fn kubeconfig(server: &str, authority_pem: &str, identity: &Identity) -> Value {
    let user = match identity {
        Identity::Token(token) => json!({"token": token}),
        Identity::Stanza(stanza) => stanza.clone(),
    };
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {
            "server": server,
            "certificate-authority-data": BASE64_STANDARD.encode(authority_pem),
        }}],
        "users": [{"name": "test", "user": user}],
    })
}
