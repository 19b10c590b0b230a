//! The object stores in which kOps keeps its state, configured by kOps's variables.
//!
//! The `reqsign` crates find credentials and sign requests, and do their I/O through ours.

mod aws_profile;
mod azure;
mod chain;
mod crypto;
mod environment;
mod gcs;
mod keystone;
mod object;
mod s3;
mod session;
mod swift;

use bytes::Bytes;

use self::environment::variable;
use self::object::Service;
pub use self::object::{StoredObject, UrlError};
use self::session::Session;
use super::failure::{FetchResult, permanent};
use super::http::Http;

pub struct Stores {
    s3: Session<s3::S3>,
    gcs: Session<gcs::Gcs>,
    azure: Session<azure::Azure>,
    swift: Session<swift::Swift>,
}

impl Stores {
    pub fn new(http: &Http) -> Stores {
        Stores {
            s3: Session::new(s3::S3::new(http)),
            gcs: Session::new(gcs::Gcs(http.clone())),
            azure: Session::new(azure::Azure(http.clone())),
            swift: Session::new(swift::Swift::new(http.timeout())),
        }
    }

    pub async fn get(&self, object: &StoredObject) -> FetchResult<Bytes> {
        match object.service {
            Service::S3Compatible if variable("S3_ENDPOINT").is_none() => Err(permanent(
                "this scheme needs S3_ENDPOINT, S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY",
            )),
            Service::S3 | Service::S3Compatible => self.s3.get(object).await,
            Service::Gcs => self.gcs.get(object).await,
            Service::Azure => self.azure.get(object).await,
            Service::Swift => self.swift.get(object).await,
        }
    }
}
