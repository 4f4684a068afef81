//! A server's name, its peers and its address.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};
use quoron_client::Address;
use quoron_proto::DEFAULT_PORT;

const MAX_NAME_BYTES: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    /// `HOST:PORT`, not resolved.
    pub address: String,
}

pub(super) fn parse_name(name: &str) -> Result<String, String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed) && !matches!(name, "." | "..") {
        return Ok(name.to_owned());
    }
    Err(format!("{name:?} is not a name: use up to {MAX_NAME_BYTES} ASCII letters, digits, `_`, `-` and `.`"))
}

pub(super) fn parse_peers(text: &str) -> Result<Vec<Peer>> {
    let mut peers: Vec<Peer> = Vec::new();
    for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let (name, address) =
            entry.split_once('=').with_context(|| format!("expected NAME=HOST:PORT, not {entry:?}"))?;
        let name = parse_name(name.trim()).map_err(anyhow::Error::msg)?;
        let address = address.parse::<Address>()?.to_string();
        ensure!(peers.iter().all(|peer| peer.name != name), "the name {name} is given twice");
        ensure!(peers.iter().all(|peer| peer.address != address), "the address {address} is given twice");
        peers.push(Peer { name, address });
    }
    Ok(peers)
}

pub(super) fn parse_addresses(text: &str) -> Result<Vec<String>> {
    let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries.map(|entry| Ok(entry.parse::<Address>()?.to_string())).collect()
}

/// A host name to listen on is advertised as it is, since it may come to mean another address.
pub(super) fn advertised(given: Option<Address>, listen: Option<Address>, peers: &[Peer]) -> Option<String> {
    let is_named = |listen: &String| listen.parse::<SocketAddr>().is_err() && !listen.ends_with(":0");
    let listen = listen.map(|listen| listen.to_string()).filter(|listen| peers.is_empty() && is_named(listen));
    given.map(|given| given.to_string()).or(listen)
}

/// The result is resolved, so that the address that was checked is the one that is bound.
pub(super) fn listen_address(
    given: Option<Address>,
    name: &str,
    peers: &[Peer],
    beyond_loopback: bool,
) -> Result<SocketAddr> {
    let own = peers.iter().find(|peer| peer.name == name);
    if own.is_none() && !peers.is_empty() {
        let names: Vec<&str> = peers.iter().map(|peer| peer.name.as_str()).collect();
        bail!("this server's name, {name}, is not among the peers; give --name with one of: {}", names.join(", "));
    }
    let Some(text) = given.map(|address| address.to_string()).or(own.map(|peer| peer.address.clone())) else {
        return Ok((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
    };
    let resolved =
        text.to_socket_addrs().with_context(|| format!("cannot resolve {text}, the address to listen on"))?;
    let address = resolved.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{text} has no address"))?;
    ensure!(
        beyond_loopback || address.ip().to_canonical().is_loopback(),
        "refusing to listen on {address}: the secret would cross the network unencrypted; \
         listen on loopback, set up TLS with `quoron certs` and --tls-dir, \
         or give --plaintext if a mesh or a private network protects the traffic"
    );
    Ok(address)
}
