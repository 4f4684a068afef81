//! One statement in one round trip, with all values as text both ways.

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{DataRowBody, ErrorFields, Message};
use postgres_protocol::message::frontend;
use postgres_protocol::{IsNull, Oid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::transport::Stream;
use crate::driver::Failure;
use crate::report::{Capture, show};

const READ_BYTES: usize = 8192;
const IDLE: u8 = b'I';

#[derive(Debug, thiserror::Error)]
#[error("{text} (SQLSTATE {code})")]
pub(super) struct ServerError {
    pub code: String,
    pub text: String,
}

pub(super) struct Query<'a> {
    pub text: &'a str,
    pub values: &'a [Option<String>],
    /// The server infers those that are 0 or missing.
    pub types: &'a [Oid],
}

pub(super) struct Wire {
    stream: Stream,
    incoming: BytesMut,
    status: u8,
    /// The server has answered all that was sent, so the next answer will belong to the next query.
    is_ready: bool,
    /// The last query got as far as being executed.
    pub has_executed: bool,
    pub time_zone: String,
}

impl Wire {
    pub fn new(stream: Stream, time_zone: String) -> Self {
        Wire { stream, incoming: BytesMut::new(), status: IDLE, is_ready: true, has_executed: false, time_zone }
    }

    pub fn in_transaction(&self) -> bool {
        self.status != IDLE
    }

    /// Runs a statement of our own, and gives its first row.
    pub async fn ask(&mut self, text: &str, values: &[Option<String>]) -> Result<Option<Vec<String>>, Failure> {
        let mut capture = Capture::default();
        self.run(Query { text, values, types: &[] }, &mut capture, &|_| {}).await?;
        Ok(capture.first_row())
    }

    pub async fn run(
        &mut self,
        query: Query<'_>,
        capture: &mut Capture,
        output: &(dyn Fn(&[u8]) + Sync),
    ) -> Result<(), Failure> {
        if !self.is_ready {
            return Err("the connection is broken".into());
        }
        let request = encode(query)?;
        (self.is_ready, self.has_executed) = (false, false);
        self.send(&request).await?;
        let mut refusal = None;
        while !self.is_ready {
            let message = match self.receive().await {
                Ok(message) => message,
                // A server that ends a session says why first.
                Err(error) => return Err(refusal.unwrap_or_else(|| format!("the connection was lost: {error}").into())),
            };
            match message {
                Message::BindComplete => self.has_executed = true,
                Message::RowDescription(body) => {
                    capture.start_result_set(body.fields().map(|field| Ok(field.name().into())).collect()?);
                }
                Message::DataRow(body) => capture.row(|| show_row(&body)),
                Message::CopyData(body) => capture.row(|| vec![show(Some(body.data().trim_ascii_end()))]),
                Message::CommandComplete(body) => {
                    capture.count = body.tag()?.rsplit(' ').next().and_then(|count| count.parse().ok());
                }
                Message::NoticeResponse(body) => {
                    let (severity, notice) = read_fields(body.fields())?;
                    capture.notice(&format!("{severity}: {}", notice.text), output);
                }
                Message::ErrorResponse(body) => refusal = Some(read_fields(body.fields())?.1.into()),
                Message::ParameterStatus(body) if body.name()? == "TimeZone" => self.time_zone = body.value()?.into(),
                Message::CopyInResponse(_) => {
                    let mut reply = BytesMut::new();
                    frontend::copy_fail("an SQL step has no input; run psql in a shell step", &mut reply)?;
                    // The server ignored the first Sync, which came during the copy.
                    frontend::sync(&mut reply);
                    self.send(&reply).await?;
                }
                Message::ReadyForQuery(body) => (self.status, self.is_ready) = (body.status(), true),
                _ => {}
            }
        }
        refusal.map_or(Ok(()), Err)
    }

    /// Returns when the server process has ended: it keeps its socket open until then.
    pub async fn close(mut self) {
        let mut goodbye = BytesMut::new();
        frontend::terminate(&mut goodbye);
        if self.is_ready && self.send(&goodbye).await.is_ok() {
            while self.receive().await.is_ok() {}
        }
    }

    async fn send(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    async fn receive(&mut self) -> Result<Message, Failure> {
        loop {
            if let Some(message) = Message::parse(&mut self.incoming)? {
                return Ok(message);
            }
            self.incoming.reserve(READ_BYTES);
            if self.stream.read_buf(&mut self.incoming).await? == 0 {
                return Err("the server closed it".into());
            }
        }
    }
}

fn encode(query: Query) -> Result<BytesMut, Failure> {
    let mut request = BytesMut::with_capacity(query.text.len() + 256);
    frontend::parse("", query.text, query.types.iter().copied(), &mut request)?;
    let write = |value: &Option<String>, buffer: &mut BytesMut| {
        buffer.extend_from_slice(value.as_deref().unwrap_or_default().as_bytes());
        Ok(if value.is_some() { IsNull::No } else { IsNull::Yes })
    };
    frontend::bind("", "", [], query.values, write, [], &mut request).map_err(|_| "too many values to bind")?;
    frontend::describe(b'P', "", &mut request)?;
    frontend::execute("", 0, &mut request)?;
    frontend::sync(&mut request);
    Ok(request)
}

fn show_row(row: &DataRowBody) -> Vec<String> {
    let values = row.ranges().iterator().map_while(Result::ok);
    values.map(|range| show(range.and_then(|range| row.buffer().get(range)))).collect()
}

/// The severity and the rest of an error or notice.
fn read_fields(mut fields: ErrorFields) -> Result<(String, ServerError), Failure> {
    let (mut severity, mut code, mut text, mut context) = Default::default();
    while let Some(field) = fields.next()? {
        let value = String::from_utf8_lossy(field.value_bytes()).into_owned();
        match field.type_() {
            b'S' => severity = value,
            b'C' => code = value,
            b'M' => text = value,
            b'D' => text = format!("{text}; detail: {value}"),
            b'H' => text = format!("{text}; hint: {value}"),
            b'W' => context = format!("; in {value}"),
            _ => {}
        }
    }
    let context: String = context;
    if severity == "ERROR" {
        text += &context;
    }
    Ok((severity, ServerError { code, text }))
}
