//! A server's address as people write it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use quoron_proto::DEFAULT_PORT;
use tonic::codegen::http::uri::Authority;

use crate::Error;

/// `HOST:PORT`, or a bare host with the default port. `http://` in front is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// Judged by its spelling alone, without asking a resolver.
    pub fn is_loopback(&self) -> bool {
        let ip = self.host.trim_matches(['[', ']']).parse::<IpAddr>();
        self.host == "localhost" || ip.is_ok_and(|ip| ip.to_canonical().is_loopback())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = || Error::Address(text.to_owned());
        let bare = text.trim().trim_start_matches("http://").trim_end_matches('/');
        let authority = Authority::from_str(bare).map_err(|_| invalid())?;
        let host = authority.host();
        let port = match bare.strip_prefix(host) {
            Some("") => Some(DEFAULT_PORT),
            Some(_) => authority.port_u16(),
            None => None,
        };
        if host.is_empty() || bare.contains('@') {
            return Err(invalid());
        }
        Ok(Self { host: host.to_ascii_lowercase(), port: port.ok_or_else(invalid)? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_normalised_and_judged() {
        for (text, normal, loopback) in [
            (" 127.0.0.1:1 ", "127.0.0.1:1", true),
            ("http://LocalHost/", "localhost:7480", true),
            ("[::1]:9", "[::1]:9", true),
            ("localhost.example:9", "localhost.example:9", false),
            ("0.0.0.0", "0.0.0.0:7480", false),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((address.to_string().as_str(), address.is_loopback()), (normal, loopback));
        }
        for text in ["", ":1", "a:b", "a:99999", "a:", "https://a", "a/b", "127.0.0.1@example:1", "a b"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
