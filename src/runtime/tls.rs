//! TLS settings that accept what Go's do, for the API server and for sources.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore,
    SignatureScheme,
};

/// Which servers to believe.
#[derive(Clone, Debug, Default)]
pub enum Trust {
    /// The machine's roots, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    #[default]
    System,
    /// Only the certificates in this PEM text.
    Only(Vec<u8>),
    /// For plain HTTP, which is spared loading any roots.
    Nobody,
    /// The user has turned the checks off.
    Anybody,
}

/// A client's certificate and key, as PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// None quotes its input, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("the certificate authority is not a PEM certificate")]
    Authority,
    #[error("this machine has no root certificates; install them, or set SSL_CERT_FILE")]
    NoRoots,
    #[error("the client certificate or key is not valid PEM, or the key is encrypted")]
    Pem,
    #[error(
        "the client key's type is not supported, as P-521 and RSA below 2048 or above 4096 bits are not; have a certificate issued for a P-256, P-384, Ed25519 or RSA key"
    )]
    KeyType,
    #[error("the client key is not the one for the client certificate")]
    KeyMismatch,
    #[error(transparent)]
    Other(#[from] Error),
}

#[derive(Debug)]
struct Verifier {
    /// `None` if there are no roots.
    chains: Option<Arc<WebPkiServerVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    accepts_any: bool,
    provider: Arc<CryptoProvider>,
}

/// `webpki` finds both of these only after it has checked the certificate's dates.
fn is_only_its_own_root(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(other)) => matches!(
            other.0.downcast_ref(),
            Some(webpki::Error::CaUsedAsEndEntity)
        ),
        _ => false,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.accepts_any {
            return Ok(ServerCertVerified::assertion());
        }
        let chains = self
            .chains
            .as_ref()
            .ok_or(CertificateError::UnknownIssuer)?;
        match chains.verify_server_cert(server, chain, name, ocsp, now) {
            // The user trusts this very certificate, so it needs no issuer.
            Err(error) if is_only_its_own_root(&error) && self.roots.contains(server) => {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(server)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.accepts_any {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => verify_tls12_signature(
                message,
                server,
                signed,
                &self.provider.signature_verification_algorithms,
            ),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.accepts_any {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => verify_tls13_signature(
                message,
                server,
                signed,
                &self.provider.signature_verification_algorithms,
            ),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}

fn certified_key(identity: &Identity, provider: &CryptoProvider) -> Result<CertifiedKey, TlsError> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&identity.certificate)
        .flatten()
        .collect();
    let key = PrivateKeyDer::from_pem_slice(&identity.key)
        .ok()
        .filter(|_| !chain.is_empty())
        .ok_or(TlsError::Pem)?;
    let certified = CertifiedKey::new(
        chain,
        provider
            .key_provider
            .load_private_key(key)
            .map_err(|_| TlsError::KeyType)?,
    );
    // A version 1 certificate cannot be parsed here, and is the server's to judge.
    match certified.keys_match() {
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(TlsError::KeyMismatch),
        _ => Ok(certified),
    }
}

/// It may read files, so it must not be called on the runtime's thread.
pub fn client_config(trust: &Trust, identity: Option<&Identity>) -> Result<ClientConfig, TlsError> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, which no server of ours requires"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // X25519 comes first, as in Go. The default is P-384, which takes milliseconds for each connection.
    provider
        .kx_groups
        .sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    let provider = Arc::new(provider);
    let roots: Vec<CertificateDer> = match trust {
        Trust::System => rustls_native_certs::load_native_certs().certs,
        Trust::Only(pem) => CertificateDer::pem_slice_iter(pem).flatten().collect(),
        Trust::Nobody | Trust::Anybody => Vec::new(),
    };
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(store), provider.clone())
        .build()
        .ok();
    match trust {
        Trust::System if chains.is_none() => return Err(TlsError::NoRoots),
        Trust::Only(_) if chains.is_none() => return Err(TlsError::Authority),
        _ => {}
    }
    let key = identity
        .map(|identity| certified_key(identity, &provider))
        .transpose()?;
    let verifier = Verifier {
        chains,
        roots,
        accepts_any: matches!(trust, Trust::Anybody),
        provider: provider.clone(),
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match key {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    })
}

/// The text of a failure to connect, with what to do where the cause is a limit of ours.
pub fn explained(why: String) -> String {
    match [
        "HandshakeFailure",
        "UnsupportedSignatureAlgorithm",
        "UnsupportedCertVersion",
    ]
    .iter()
    .any(|sign| why.contains(sign))
    {
        true => format!(
            "{why}; a server or authority with a P-521 key, and a version 1 server certificate, are not supported, so have one issued with a P-256, P-384 or RSA key"
        ),
        false => why,
    }
}
