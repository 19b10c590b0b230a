//! Certificates of the kinds that people make by hand.

use rcgen::{BasicConstraints, CertificateParams, IsCa, date_time_ymd};

use crate::KeyAndCertificate;
use crate::credentials::new_key;

/// One that is its own authority, as `openssl req -x509` makes it, and lasts until this year.
pub fn self_signed(name: &str, until: i32) -> KeyAndCertificate {
    let (mut params, key) = (
        CertificateParams::new([name.to_owned()]).expect("a name"),
        new_key(),
    );
    (params.is_ca, params.not_after) = (
        IsCa::Ca(BasicConstraints::Unconstrained),
        date_time_ymd(until, 1, 1),
    );
    KeyAndCertificate {
        certificate: params.self_signed(&key).expect("a certificate").pem(),
        key: key.serialize_pem(),
    }
}

/// One in PEM that expires at this time.
pub fn certificate_until(end: jiff::Timestamp) -> String {
    let mut params = CertificateParams::default();
    params.not_after =
        date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(end.as_second().unsigned_abs());
    params.self_signed(&new_key()).expect("a certificate").pem()
}
