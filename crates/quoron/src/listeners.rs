//! Binds a node's port and socket.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result};
use quoron_server::{Listeners, Socket};
use quoron_tls::Pipes;
use tokio::net::TcpListener;

use crate::config::Server;

pub async fn bind(server: &Server) -> Result<(Listeners, Pipes)> {
    let listen = server.listen;
    let port = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let mut socket = None;
    if let Some(path) = &server.socket {
        let failure = || format!("cannot listen on the socket {}", path.display());
        if path.parent() == Some(&server.data_dir) {
            DirBuilder::new().recursive(true).mode(0o700).create(&server.data_dir).with_context(failure)?;
        }
        socket = Some(Socket::bind(path).await.with_context(failure)?);
    }
    let (sender, pipes) = tokio::sync::mpsc::unbounded_channel();
    Ok((Listeners { port, identity: server.tls.as_ref().map(|tls| tls.identity.clone()), socket, pipes }, sender))
}
