//! A server on loopback that answers with given bytes and records what it is sent.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

pub struct Server {
    pub url: String,
    requests: mpsc::UnboundedReceiver<String>,
}

impl Server {
    /// Gives one answer to each connection; the last answer repeats.
    pub async fn answering(answers: &[String]) -> Self {
        let (listener, url) = listen().await;
        let (sender, requests) = mpsc::unbounded_channel();
        let answers = answers.to_vec();
        tokio::spawn(async move {
            for answer in answers.iter().chain(answers.last().into_iter().cycle()) {
                let (mut connection, request) = accept(&listener).await;
                sender.send(request).unwrap();
                connection.write_all(answer.as_bytes()).await.unwrap();
            }
        });
        Self { url, requests }
    }

    pub fn requests(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.requests.try_recv().ok()).collect()
    }
}

pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// A connection, and the whole request that came on it.
pub async fn accept(listener: &TcpListener) -> (BufReader<TcpStream>, String) {
    let mut connection = BufReader::new(listener.accept().await.unwrap().0);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        assert_ne!(connection.read_line(&mut request).await.unwrap(), 0);
    }
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    (&mut connection).take(length).read_to_string(&mut request).await.unwrap();
    (connection, request)
}

pub fn answer(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

pub fn redirect(status: u16, target: &str) -> String {
    format!("HTTP/1.1 {status} \r\nlocation: {target}\r\ncontent-length: 0\r\n\r\n")
}
