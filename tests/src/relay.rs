//! A TCP relay on loopback that can fall silent, as a broken network does: nothing is refused or closed.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use crate::Port;
use crate::obstacles::{Caller, Obstacle, Obstacles};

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
    obstacles: Obstacles,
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

    /// Replaces the obstacles, which act beside any cut.
    pub fn obstruct(&self, obstacles: Vec<Obstacle>) {
        self.switch.obstacles.set(obstacles);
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
        self.obstruct(Vec::new());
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
        let mut caller = Caller::at(caller_port);
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let holds = |text: &str| outward && buffer[..length].windows(text.len()).any(|at| at == text.as_bytes());
            let current = *self.rule();
            match current {
                Rule::CutBefore(text) | Rule::CutAfter(text) if holds(text) => self.set(Rule::Cut),
                _ => {}
            }
            if !matches!(current, Rule::CutAfter(_)) {
                let is_held = |rule: &mut Rule| match *rule {
                    Rule::CutFrom(pid) => caller.is(pid),
                    rule => rule == Rule::Cut,
                };
                drop(self.changed.wait_while(self.rule(), is_held));
            }
            self.obstacles.overcome(&mut caller, outward);
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}
