//! `http` and `https` locations: a login in the URL, and redirects.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, LOCATION};
use http::{HeaderValue, Response};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::failure::{FetchResult, content, permanent};
use super::http::{Http, get as request_for, secret_header};
use crate::runtime::proxy::is_loopback;

pub const MAX_REDIRECTS: usize = 10;

pub async fn get(http: &Http, start: &Url, allows_http: bool) -> FetchResult<Bytes> {
    let mut url = start.clone();
    for _ in 0..=MAX_REDIRECTS {
        if url.scheme() == "http" && !allows_http && !url.host().is_some_and(|it| is_loopback(&it))
        {
            return Err(permanent(format!(
                "it would come over plain http from {}, so anyone on the way could change it; use https, sign a channel and give --trust, pin a manifest's hash, or accept that with --allow-http",
                url.host_str().unwrap_or_default()
            )));
        }
        let address = &url[Position::BeforeHost..Position::AfterQuery];
        let mut request = request_for(&format!("{}://{address}", url.scheme()))?;
        let inherited = || login(start).filter(|_| url.origin() == start.origin());
        if let Some(header) = login(&url).or_else(inherited) {
            request.headers_mut().insert(AUTHORIZATION, header);
        }
        let reply = http.send(request).await?;
        match redirect(&reply) {
            Some(target) => url = follow(&url, &target)?,
            None => return content(reply),
        }
    }
    Err(permanent(format!(
        "it redirects more than {MAX_REDIRECTS} times"
    )))
}

pub fn login(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let pair: Vec<u8> = percent_decode_str(&pair).collect();
    secret_header(&format!("Basic {}", STANDARD.encode(pair))).ok()
}

pub fn redirect(reply: &Response<Bytes>) -> Option<String> {
    let target = reply.headers().get(LOCATION)?;
    matches!(reply.status().as_u16(), 301..=303 | 307 | 308)
        .then(|| String::from_utf8_lossy(target.as_bytes()).into_owned())
}

pub fn follow(from: &Url, target: &str) -> FetchResult<Url> {
    let to = from
        .join(target)
        .map_err(|error| permanent(format!("it redirects to a bad URL: {error}")))?;
    match (from.scheme(), to.scheme()) {
        (_, "https") | ("http", "http") => Ok(to),
        (from, to) => Err(permanent(format!(
            "a redirect from {from} to {to} is refused"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_never_lowers_security() {
        for (from, to, followed) in [
            ("http://a.test/", "/b", true),
            ("http://a.test/", "https://b.test/", true),
            ("https://a.test/", "//b.test/", true),
            ("https://a.test/", "http://a.test/", false),
            ("http://a.test/", "file:///manifest.yaml", false),
            ("https://a.test/", "s3://bucket/key", false),
        ] {
            assert_eq!(
                follow(&from.parse().unwrap(), to).is_ok(),
                followed,
                "{from} {to}"
            );
        }
    }
}
