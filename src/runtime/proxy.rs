//! `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, read as kubectl and other Go programs read them.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

/// The proxy's address is left out: it may hold a password.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0} is not the URL of an http, https or socks5 proxy")]
pub struct BadProxy(&'static str);

/// The proxy that the environment names for `target`, if any.
pub fn from_environment(target: &Url) -> Result<Option<Url>, BadProxy> {
    choose(target, |name| std::env::var(name).ok())
}

/// A proxy's address, in which the scheme is optional. `setting` is where it came from.
pub fn parse(address: &str, setting: &'static str) -> Result<Url, BadProxy> {
    let scheme = if address.contains("://") {
        ""
    } else {
        "http://"
    };
    Url::parse(&format!("{scheme}{address}"))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h"))
        .filter(Url::has_host)
        .ok_or(BadProxy(setting))
}

fn choose(
    target: &Url,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Url>, BadProxy> {
    let either_case = |name: &str| {
        [name, &name.to_lowercase()]
            .into_iter()
            .filter_map(&variable)
            .find(|value| !value.is_empty())
    };
    let setting = match target.scheme() {
        "https" => "HTTPS_PROXY",
        _ => "HTTP_PROXY",
    };
    let (Some(address), Some(host)) = (either_case(setting), target.host()) else {
        return Ok(None);
    };
    let port = target.port_or_known_default();
    let exceptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let excepted = |entry: &str| excepts(entry.trim(), &host, port);
    if is_loopback(&host) || exceptions.split(',').any(excepted) {
        return Ok(None);
    }
    parse(&address, setting).map(Some)
}

fn address_of(host: &Host<&str>) -> Option<IpAddr> {
    match *host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.to_canonical()),
    }
}

pub fn is_loopback(host: &Host<&str>) -> bool {
    *host == Host::Domain("localhost") || address_of(host).is_some_and(|ip| ip.is_loopback())
}

/// Whether one entry of `NO_PROXY` covers a host. A malformed entry covers nothing.
fn excepts(entry: &str, host: &Host<&str>, port: Option<u16>) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address_of(host).is_some_and(|ip| network.contains(&ip));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, wanted)) if entry.parse::<IpAddr>().is_err() => {
            if wanted.parse().ok() != port {
                return false;
            }
            name.trim_matches(['[', ']'])
        }
        _ => entry,
    };
    match (name.parse::<IpAddr>(), host) {
        (Ok(ip), _) => address_of(host) == Some(ip.to_canonical()),
        (Err(_), Host::Domain(domain)) if !name.is_empty() => {
            match name.strip_prefix("*.").or(name.strip_prefix('.')) {
                Some(parent) => domain.ends_with(&format!(".{parent}")),
                None => *domain == name || domain.ends_with(&format!(".{name}")),
            }
        }
        (Err(_), _) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(target: &str, variables: &[(&str, &str)]) -> Result<Option<String>, BadProxy> {
        let variable = |name: &str| {
            let found = variables.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| value.to_string())
        };
        Ok(choose(&target.parse().unwrap(), variable)?.map(String::from))
    }

    #[test]
    fn exceptions_follow_go() {
        for (target, no_proxy, direct) in [
            ("https://192.0.2.1", "", false),
            ("https://127.0.0.2:6443", "", true),
            ("https://[::1]:6443", "", true),
            ("https://localhost", "", true),
            ("https://api.test", "*", true),
            ("https://192.0.2.1", "a.test, 192.0.2.0/24", true),
            ("https://192.0.3.1", "192.0.2.0/24", false),
            ("https://192.0.2.1", ",,/,192.0.2.1,", true),
            ("https://192.0.2.1", "192.0.2.1:443", true),
            ("https://192.0.2.1:6443", "192.0.2.1:443", false),
            ("https://192.0.2.1", "2.1", false),
            ("https://[2001:db8::1]", "2001:db8::/32", true),
            ("https://[2001:db8::1]", "2001:DB8:0::1", true),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("https://a.test", "A.test", true),
            ("https://api.a.test", "a.test", true),
            ("https://extra.test", "a.test", false),
            ("https://a.test", ".a.test", false),
            ("https://api.a.test", ".a.test", true),
            ("https://api.a.test", "*.a.test", true),
            ("https://a.test", "a.test:80", false),
        ] {
            let variables = [("HTTPS_PROXY", "proxy.test:3128"), ("no_proxy", no_proxy)];
            let expected = (!direct).then(|| "http://proxy.test:3128/".to_owned());
            assert_eq!(
                chosen(target, &variables),
                Ok(expected),
                "{target} {no_proxy}"
            );
        }
    }

    #[test]
    fn the_scheme_picks_the_variable_and_upper_case_wins() {
        let variables = [
            ("HTTPS_PROXY", "http://upper.test"),
            ("https_proxy", "http://lower.test"),
            ("HTTP_PROXY", ""),
            ("http_proxy", "socks5://plain.test:1080"),
        ];
        let of = |target| chosen(target, &variables).unwrap().unwrap();
        assert_eq!(of("https://a.test"), "http://upper.test/");
        assert_eq!(of("http://a.test"), "socks5://plain.test:1080");
    }

    #[test]
    fn a_bad_proxy_is_named_and_not_quoted() {
        let variables = [("HTTPS_PROXY", "ftp://me:hunter2@proxy.test")];
        assert_eq!(
            chosen("https://a.test", &variables),
            Err(BadProxy("HTTPS_PROXY"))
        );
    }
}
