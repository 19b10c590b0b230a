//! HTTPS in front of a loopback server that speaks HTTP.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::net::TcpStream;

use crate::KeyAndCertificate;
use crate::relay::Listener;

/// It stops on drop.
pub struct TlsFront(Listener);

impl TlsFront {
    /// The key need not be the certificate's, as an impostor's would not be.
    pub fn start(upstream: SocketAddr, serving: &KeyAndCertificate) -> Self {
        crate::install_tls_provider();
        let provider = rustls::crypto::CryptoProvider::get_default()
            .expect("a provider")
            .clone();
        let builder = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("TLS versions")
            .with_no_client_auth();
        let key = PrivateKeyDer::from_pem_slice(serving.key.as_bytes()).expect("a key");
        let key = builder
            .crypto_provider()
            .key_provider
            .load_private_key(key)
            .expect("a usable key");
        let chain = vec![
            CertificateDer::from_pem_slice(serving.certificate.as_bytes()).expect("a certificate"),
        ];
        let config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(
            CertifiedKey::new(chain, key),
        )));
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        Self(Listener::start(
            (Ipv4Addr::LOCALHOST, 0).into(),
            move |client| {
                let handshake = acceptor.accept(client);
                async move {
                    if let (Ok(mut client), Ok(mut server)) =
                        (handshake.await, TcpStream::connect(upstream).await)
                    {
                        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
                    }
                }
            },
        ))
    }

    /// `https://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("https://{}", self.0.address)
    }
}
