//! What `needsPKI` asks for: a self-signed CA, and a cert-manager Issuer that uses it.

use crate::k8s::object::ObjectId;

const NAMESPACE: &str = "kube-system";

/// The Secret, then the Issuer.
pub fn pki_ids(addon: &str) -> [ObjectId; 2] {
    [
        ObjectId::new("", "Secret", NAMESPACE, &format!("{addon}-ca")),
        ObjectId::new("cert-manager.io", "Issuer", NAMESPACE, addon),
    ]
}
