//! A scraper on a bare socket, which sends only the headers that a test gives it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// A reply whose body is still to be read.
pub struct Reply {
    pub status: u16,
    headers: Vec<String>,
    body: BufReader<TcpStream>,
}

/// Asks in HTTP/1.0, where the body is not chunked and ends with the connection.
pub fn get(address: SocketAddr, path: &str, headers: &[&str]) -> Reply {
    let mut stream = TcpStream::connect(address).unwrap();
    (stream.set_read_timeout(Some(Duration::from_secs(60)))).unwrap();
    let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
    write!(stream, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();

    let mut body = BufReader::new(stream);
    let headers: Vec<String> = (body.by_ref().lines().map(Result::unwrap))
        .take_while(|line| !line.is_empty())
        .collect();
    Reply {
        status: headers[0].split(' ').nth(1).unwrap().parse().unwrap(),
        headers,
        body,
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        (self.headers.iter()).find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The body, inflated if it is marked as gzip.
    pub fn bytes(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        match self.header("content-encoding") {
            Some("gzip") => flate2::bufread::GzDecoder::new(self.body).read_to_end(&mut bytes),
            _ => self.body.read_to_end(&mut bytes),
        }
        .unwrap();
        bytes
    }

    pub fn text(self) -> String {
        assert_eq!(self.status, 200);
        String::from_utf8(self.bytes()).unwrap()
    }
}

/// The value of the first sample whose line starts with `start`.
pub fn value(page: &str, start: &str) -> Option<f64> {
    let line = page.lines().find(|line| line.starts_with(start))?;
    line.rsplit(' ').next()?.parse().ok()
}
