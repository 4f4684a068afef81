//! A TCP relay on loopback that can fall silent, as a broken network does: nothing is refused or closed.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use crate::Port;

#[derive(Clone, Copy, Default, PartialEq)]
enum Rule {
    #[default]
    Pass,
    Cut,
    CutFrom(u32),
    CutBefore(&'static str),
    CutAfter(&'static str),
    Close,
}

#[derive(Default)]
struct Switch {
    rule: Mutex<Rule>,
    changed: Condvar,
}

/// Passes connections on to one address. What it holds back while it is cut is delivered when it is mended.
pub struct Relay {
    port: Port,
    switch: Arc<Switch>,
}

impl Relay {
    pub fn to(target: &str) -> Self {
        let (port, switch) = (Port::reserve(), Arc::<Switch>::default());
        let listener = TcpListener::bind(port.address()).expect("a reserved port");
        let (target, shared): (SocketAddr, _) = (target.parse().expect("IP:PORT"), switch.clone());
        thread::spawn(move || {
            for caller in listener.incoming().flatten().take_while(|_| *shared.rule() != Rule::Close) {
                let (Ok(origin), Ok(callee)) = (caller.peer_addr(), TcpStream::connect(target)) else { continue };
                let (caller, callee) = (Arc::new(caller), Arc::new(callee));
                for (from, to, outward) in [(caller.clone(), callee.clone(), true), (callee, caller, false)] {
                    let switch = shared.clone();
                    thread::spawn(move || switch.pump(&from, &to, origin.port(), outward));
                }
            }
        });
        Self { port, switch }
    }

    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    pub fn cut(&self) {
        self.switch.set(Rule::Cut);
    }

    /// Cuts only the connections that this process opens.
    pub fn cut_from(&self, pid: u32) {
        self.switch.set(Rule::CutFrom(pid));
    }

    /// Cuts when a caller writes this text, which is held back.
    pub fn cut_before(&self, text: &'static str) {
        self.switch.set(Rule::CutBefore(text));
    }

    /// Cuts when a caller writes this text, which is delivered, but not the answer to it.
    pub fn cut_after(&self, text: &'static str) {
        self.switch.set(Rule::CutAfter(text));
    }

    pub fn is_cut(&self) -> bool {
        *self.switch.rule() == Rule::Cut
    }

    pub fn mend(&self) {
        self.switch.set(Rule::Pass);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.switch.set(Rule::Close);
        // Wakes the listener.
        let _ = TcpStream::connect(self.port.address());
    }
}

impl Switch {
    fn rule(&self) -> MutexGuard<'_, Rule> {
        self.rule.lock().expect("no holder panics")
    }

    fn set(&self, rule: Rule) {
        *self.rule() = rule;
        self.changed.notify_all();
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream, caller_port: u16, outward: bool) {
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        let mut judged = None;
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let holds = |text: &str| outward && buffer[..length].windows(text.len()).any(|at| at == text.as_bytes());
            let current = *self.rule();
            if let Rule::CutFrom(pid) = current
                && judged.is_none_or(|(other, _)| other != pid)
            {
                judged = Some((pid, owns_port(pid, caller_port)));
            }
            match current {
                Rule::CutBefore(text) | Rule::CutAfter(text) if holds(text) => self.set(Rule::Cut),
                _ => {}
            }
            if !matches!(current, Rule::CutAfter(_)) {
                let is_held = |rule: &mut Rule| match *rule {
                    Rule::CutFrom(pid) => judged == Some((pid, true)),
                    rule => rule == Rule::Cut,
                };
                drop(self.changed.wait_while(self.rule(), is_held));
            }
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}

/// Whether a process has the TCP socket with this local port.
fn owns_port(pid: u32, port: u16) -> bool {
    let table = fs::read_to_string("/proc/net/tcp").expect("Linux's /proc");
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let local = format!(":{port:04X}");
    let sockets: Vec<_> =
        rows.filter(|row| row[1].ends_with(&local)).map(|row| format!("socket:[{}]", row[9])).collect();
    let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files.filter_map(|file| fs::read_link(file.path()).ok()).any(|file| sockets.iter().any(|socket| file == *socket))
}
