//! The name of an object in a store.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

const IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const IN_A_PATH: &AsciiSet = &IN_A_SEGMENT.remove(b'/');

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    S3,
    /// Speaks S3 at `S3_ENDPOINT`, and must never be asked of AWS.
    S3Compatible,
    Gcs,
    Azure,
    Swift,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoredObject {
    pub service: Service,
    /// Safe in a host's name and in a path. For Azure, the account.
    pub bucket: String,
    /// For Azure, it starts with the container.
    key: String,
}

/// Why a URL names no file or object.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error(
        "the scheme {0:?} is not one of file, http, https, oci, s3, do, linode, hos, scw, gs, azureblob and swift"
    )]
    Scheme(String),
    #[error("it names another host")]
    OtherHost,
    #[error("the object's name is not UTF-8")]
    NotUtf8,
    #[error("the form is azureblob://ACCOUNT/CONTAINER/KEY")]
    AzureForm,
    #[error("the form is {0}://BUCKET/KEY")]
    BucketForm(String),
}

impl StoredObject {
    pub fn at(url: &Url) -> Result<StoredObject, UrlError> {
        let service = match url.scheme() {
            "s3" => Service::S3,
            "do" | "linode" | "hos" | "scw" => Service::S3Compatible,
            "gs" => Service::Gcs,
            "azureblob" => Service::Azure,
            "swift" => Service::Swift,
            other => return Err(UrlError::Scheme(other.to_owned())),
        };
        let bucket = url.host_str().unwrap_or_default();
        let key = percent_decode_str(url.path().strip_prefix('/').unwrap_or_default());
        let key = key.decode_utf8().map_err(|_| UrlError::NotUtf8)?;
        let fits_a_bucket = |c: char| match service {
            Service::Azure => c.is_ascii_alphanumeric(),
            _ => c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'),
        };
        let is_step = |segment: &str| matches!(segment, "." | "..");
        let is_valid = !bucket.is_empty()
            && bucket.chars().all(fits_a_bucket)
            && url.authority() == bucket
            && !key.split('/').chain([bucket]).any(is_step)
            && !key.is_empty()
            && !key.ends_with('/')
            && (service != Service::Azure || key.contains('/'));
        match service {
            _ if is_valid => Ok(StoredObject {
                service,
                bucket: bucket.to_owned(),
                key: key.into_owned(),
            }),
            Service::Azure => Err(UrlError::AzureForm),
            _ => Err(UrlError::BucketForm(url.scheme().to_owned())),
        }
    }

    /// The key, escaped to end a URL's path.
    pub fn path(&self) -> String {
        utf8_percent_encode(&self.key, IN_A_PATH).to_string()
    }

    /// The key, escaped to be one segment of a path.
    pub fn segment(&self) -> String {
        utf8_percent_encode(&self.key, IN_A_SEGMENT).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(url: &str) -> Result<StoredObject, UrlError> {
        StoredObject::at(&url.parse().unwrap())
    }

    #[test]
    fn a_key_is_escaped_once() {
        let object = at("gs://my.bucket/a b/é+%25.yaml").unwrap();
        assert_eq!(object.bucket, "my.bucket");
        assert_eq!(object.path(), "a%20b/%C3%A9%2B%25.yaml");
        assert_eq!(object.segment(), "a%20b%2F%C3%A9%2B%25.yaml");
    }

    #[test]
    fn a_name_cannot_lead_a_request_elsewhere() {
        for url in [
            "s3:///key",
            "s3://bucket",
            "s3://bucket/folder/",
            "s3://bucket:1/key",
            "s3://id:secret@bucket/key",
            "s3://a.test%2F/key",
            "swift://../key",
            "swift://container/..%2Fother/key",
            "azureblob://account/key",
            "azureblob://a.test/container/key",
        ] {
            assert!(
                at(url).unwrap_err().to_string().starts_with("the form is"),
                "{url}"
            );
        }
    }
}
