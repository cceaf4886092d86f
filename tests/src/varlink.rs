//! A Varlink connection that sends whatever it is told to.

use crate::process::PATIENCE;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

pub struct Varlink(BufReader<UnixStream>);

impl Varlink {
    pub fn connect(path: &str) -> Self {
        let stream = UnixStream::connect(path).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, message: impl std::fmt::Display) -> &mut Self {
        self.0
            .get_mut()
            .write_all(format!("{message}\0").as_bytes())
            .unwrap();
        self
    }

    #[track_caller]
    pub fn reply(&mut self) -> Value {
        let mut message = Vec::new();
        self.0.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "the service hung up");
        serde_json::from_slice(&message).unwrap()
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.send(json!({"method": method, "parameters": parameters}))
            .reply()
    }

    /// The `result` of a call that must succeed.
    #[track_caller]
    pub fn ok(&mut self, method: &str, parameters: Value) -> Value {
        let reply = self.call(method, parameters);
        assert!(reply.get("error").is_none(), "{method}: {reply}");
        reply["parameters"]["result"].clone()
    }
}
