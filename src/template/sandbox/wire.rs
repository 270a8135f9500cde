//! What a worker and its child say to each other: lines of JSON on a socket. Secrets travel no other way.

use std::{
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::template::job::{Failure, Job, Lookup};

/// The exit code of a child that has used up its processor time.
pub const OUT_OF_TIME: i32 = 124;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub job: Job,
    pub time: Duration,
}

/// A message from the child to its worker.
#[derive(Serialize, Deserialize)]
pub enum ChildMessage {
    /// The child waits for the answer.
    Lookup(Lookup),
    ClockRead,
    /// A child that has grown is not worth keeping.
    Done {
        outcome: Result<String, Failure>,
        has_grown: bool,
    },
}

pub struct Wire(BufReader<UnixStream>);

impl Wire {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // The parser's own error could quote a secret.
        serde_json::from_slice(&line).map_err(|_| io::ErrorKind::InvalidData.into())
    }
}
