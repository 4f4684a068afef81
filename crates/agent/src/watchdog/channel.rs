//! A keeper's socket to the agent. It never blocks, as the agent may be frozen at any point of a message.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::{Buf, BytesMut};
use prost::Message;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use super::wire::{self, FromKeeper, News, Order, ToKeeper};

pub struct Channel {
    socket: OwnedFd,
    codec: LengthDelimitedCodec,
    incoming: BytesMut,
    outgoing: BytesMut,
    pub is_closed: bool,
}

impl Channel {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, codec: wire::codec(), incoming: BytesMut::new(), outgoing: BytesMut::new(), is_closed: false }
    }

    pub fn queue(&mut self, news: News) {
        wire::append_frame(&FromKeeper { news: Some(news) }, &mut self.outgoing);
    }

    pub fn is_flushed(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self) {
        while !self.is_flushed() {
            match send(&self.socket, &self.outgoing, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(sent) => self.outgoing.advance(sent),
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(_) => {
                    self.is_closed = true;
                    self.outgoing.clear();
                }
            }
        }
    }

    /// Takes in some of what has arrived.
    pub fn fill(&mut self, buffer: &mut [u8]) {
        match recv(&self.socket, &mut *buffer, RecvFlags::DONTWAIT) {
            Ok((received @ 1.., _)) => self.incoming.extend_from_slice(&buffer[..received]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => self.is_closed = true,
        }
    }

    pub fn next_order(&mut self) -> Option<Order> {
        ToKeeper::decode(self.codec.decode(&mut self.incoming).ok()??.freeze()).ok()?.order
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
