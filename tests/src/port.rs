//! Loopback ports that parallel tests cannot take from each other.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::TcpSocket;

/// Below the ports of the scripts, and those that Linux gives to outgoing connections.
const PORTS: Range<u32> = 10_000..20_000;
/// Spreads processes with neighbouring ids over the range.
const STRIDE: u32 = 211;

/// A free TCP port, which stays reserved while its server is down.
pub struct Port {
    /// The UDP port of the same number serves as a lock: all processes see it, and it ends with its holder.
    lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let start = std::process::id().wrapping_mul(STRIDE);
        let attempt = |_| {
            let offset = start.wrapping_add(TRIED.fetch_add(1, Ordering::Relaxed)) % PORTS.len() as u32;
            Self::claim((Ipv4Addr::LOCALHOST, (PORTS.start + offset) as u16).into()).ok()
        };
        PORTS.into_iter().find_map(attempt).expect("a free loopback port")
    }

    fn claim(address: SocketAddr) -> std::io::Result<Self> {
        let lock = UdpSocket::bind(address)?;
        // The probe never listens, so a copy that a fork holds for a moment is in no server's way.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { lock })
    }

    pub fn address(&self) -> SocketAddr {
        self.lock.local_addr().expect("a bound socket has an address")
    }
}
