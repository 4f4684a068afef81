//! A server as a client names it, and whether the way to it is encrypted.

use std::fmt;
use std::str::FromStr;

use quoron_tls::{Security, Trust};

use crate::{Address, Error};

/// `HOST:PORT`, the same after `http://` or `https://`, `unix:PATH` or `unix:///PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Bare(Address),
    Http(Address),
    Https(Address),
    Socket(String),
}

/// How a client treats addresses. By default a bare one means TLS, unless it is on loopback.
#[derive(Clone, Debug, Default)]
pub struct Encryption {
    /// Trusted in place of the system's authorities. With it, every bare address means TLS.
    pub authorities: Option<Trust>,
    /// Without `authorities`, no bare address means TLS.
    pub plaintext: bool,
}

impl Target {
    /// Whether it is on this machine, judged by its spelling alone.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Bare(address) | Self::Http(address) | Self::Https(address) => address.is_loopback(),
            Self::Socket(_) => true,
        }
    }

    /// Where a browser finds this server. `None` for a socket.
    pub fn origin(&self, encryption: &Encryption) -> Option<String> {
        let (Self::Bare(address) | Self::Http(address) | Self::Https(address)) = self else { return None };
        let is_https = matches!(self.security(encryption), Some(Security::Tls(_)));
        Some(format!("{}://{address}", if is_https { "https" } else { "http" }))
    }

    pub(crate) fn uri(&self) -> String {
        match self {
            Self::Bare(address) | Self::Http(address) | Self::Https(address) => format!("http://{address}"),
            Self::Socket(path) => format!("unix://{path}"),
        }
    }

    /// `None` for a socket.
    pub(crate) fn security(&self, encryption: &Encryption) -> Option<Security> {
        Some(match self {
            Self::Socket(_) => return None,
            Self::Http(_) => Security::Plaintext,
            Self::Bare(_) if encryption.authorities.is_none() && encryption.plaintext => Security::Plaintext,
            Self::Bare(_) if encryption.authorities.is_none() && self.is_local() => Security::Loopback,
            Self::Bare(_) | Self::Https(_) => Security::Tls(encryption.authorities.clone().unwrap_or_default()),
        })
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = || Error::Address(text.to_owned());
        let address = |rest: &str| rest.parse().ok().filter(|_| !rest.contains("://")).ok_or_else(invalid);
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//")) {
            ("unix", after_slashes) => {
                let path = Some(after_slashes.unwrap_or(rest)).filter(|path| !path.is_empty());
                Ok(Self::Socket(path.ok_or_else(invalid)?.to_owned()))
            }
            ("http", Some(rest)) => address(rest).map(Self::Http),
            ("https", Some(rest)) => address(rest).map(Self::Https),
            _ => address(text).map(Self::Bare),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bare(address) => address.fmt(formatter),
            Self::Http(address) => write!(formatter, "http://{address}"),
            Self::Https(address) => write!(formatter, "https://{address}"),
            Self::Socket(path) => write!(formatter, "unix:{path}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_crosses_a_network_in_clear_only_on_request() {
        let encryptions = [(false, false), (false, true), (true, false), (true, true)]
            .map(|(trusts, plaintext)| Encryption { authorities: trusts.then(Trust::default), plaintext });
        for (text, expected) in [
            ("db.example", ["tls", "clear", "tls", "tls"]),
            ("localhost:1", ["loopback", "clear", "tls", "tls"]),
            ("HTTPS://[::1]:1/", ["tls"; 4]),
            ("http://db.example", ["clear"; 4]),
            ("unix:a.sock", ["socket"; 4]),
        ] {
            let way = |encryption| match text.parse::<Target>().unwrap().security(encryption) {
                Some(Security::Tls(_)) => "tls",
                Some(Security::Plaintext) => "clear",
                Some(Security::Loopback) => "loopback",
                Some(Security::InProcess(_)) => "pipe",
                None => "socket",
            };
            assert_eq!(encryptions.each_ref().map(way), expected, "{text}");
        }
    }

    #[test]
    fn sockets_are_local_and_keep_their_paths() {
        for text in ["unix:/Run/a b", " unix:///Run/a b"] {
            let target: Target = text.parse().unwrap();
            assert_eq!((target.is_local(), target), (true, Target::Socket("/Run/a b".to_owned())));
        }
        for text in ["unix:", "unix://", "https://", "https://http://a", "ftp://a"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
