//! Database URLs. They are not web URLs: the host may be empty or a socket's folder, and `+` is no space.
//! Errors quote no value, as a misplaced character could make any part a piece of the password.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::driver::{DEFAULT_CONNECT_TIMEOUT, Failure};

/// The parts of a URL, each under the name of the option that could also give it.
pub(crate) struct ServerUrl {
    options: BTreeMap<String, String>,
    written_password: Option<String>,
}

impl ServerUrl {
    /// Reads what follows the scheme's colon.
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let text = text.strip_prefix("//").ok_or("the URL must look like SCHEME://USER:PASSWORD@HOST:PORT/DATABASE")?;
        let (authority, rest) = text.split_at(text.find(['/', '?']).unwrap_or(text.len()));
        if rest.contains('@') {
            return Err("in a password or option, write / as %2F, ? as %3F and @ as %40".into());
        }
        let (credentials, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        if address.contains(',') {
            return Err("the URL must name one host".into());
        }
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (host, port) = address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((address, ""));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut parts = vec![
            ("user", user),
            ("password", password),
            ("host", host.trim_matches(['[', ']'])),
            ("port", port),
            ("dbname", path.trim_start_matches('/')),
        ];
        for option in query.split('&').filter(|option| !option.is_empty()) {
            parts.push(option.split_once('=').ok_or("each option after ? must be NAME=VALUE")?);
        }
        let mut url = ServerUrl { options: BTreeMap::new(), written_password: None };
        for (name, written) in parts.into_iter().filter(|(_, written)| !written.is_empty()) {
            let value = percent_decode_str(written).decode_utf8().map_err(|_| "the URL is not UTF-8 when decoded")?;
            url.options.insert(name.into(), value.into());
            if name == "password" {
                url.written_password = Some(written.into());
            }
        }
        Ok(url)
    }

    pub fn password_spellings(&self) -> Vec<String> {
        let mut spellings: Vec<_> = self.options.get("password").into_iter().chain(&self.written_password).collect();
        spellings.dedup();
        spellings.into_iter().cloned().collect()
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.options.remove(name)
    }

    pub fn take_port(&mut self, default: u16) -> Result<u16, Failure> {
        Ok(self.take("port").map_or(Ok(default), |port| port.parse()).map_err(|_| "the port is not a valid number")?)
    }

    pub fn take_connect_timeout(&mut self) -> Result<Duration, Failure> {
        match self.take("connect_timeout").map(|seconds| seconds.parse::<u16>()) {
            None => Ok(DEFAULT_CONNECT_TIMEOUT),
            Some(Ok(seconds @ 1..)) => Ok(Duration::from_secs(seconds.into())),
            Some(_) => Err("connect_timeout must be 1 to 65535 seconds".into()),
        }
    }

    /// Refuses what nobody took: an ignored option might have been meant to protect the connection.
    pub fn finish(self, known: &str) -> Result<(), Failure> {
        match self.options.keys().next() {
            Some(name) => Err(format!("unknown option {name}; the options are {known}").into()),
            None => Ok(()),
        }
    }
}
