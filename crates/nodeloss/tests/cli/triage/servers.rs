//! Servers for the collector to call: a CRI socket, and TLS on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

use super::program;

#[derive(Clone, Copy, PartialEq)]
pub enum Runtime {
    Answers,
    HasNoNetwork,
    LacksCri,
    /// It speaks HTTP/2, and answers no call.
    Hangs,
}

/// gRPC by hand, so that it shares no code with the client.
pub fn serve_cri(socket: &Path, runtime: Runtime) {
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || converse(stream, runtime));
        }
    });
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const ACKNOWLEDGE: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: &[u8], payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags], stream, payload].concat()
}

fn header(name: &str, value: &str) -> Vec<u8> {
    [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
}

/// A protobuf field with a length.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

fn converse(mut stream: UnixStream, runtime: Runtime) -> io::Result<()> {
    stream.read_exact(&mut [0; b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".len()])?;
    stream.write_all(&frame(SETTINGS, 0, &[0; 4], &[]))?;
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head)?;
        stream.read_exact(&mut vec![0; usize::from(head[1]) << 8 | usize::from(head[2])])?;
        let (kind, flags, id) = (head[3], head[4], &head[5..]);
        if kind == SETTINGS && flags != ACKNOWLEDGE {
            stream.write_all(&frame(SETTINGS, ACKNOWLEDGE, id, &[]))?;
        }
        if kind != DATA || flags & END_STREAM == 0 || runtime == Runtime::Hangs {
            continue;
        }
        let opening =
            [header(":status", "200"), header("content-type", "application/grpc")].concat();
        if runtime == Runtime::LacksCri {
            let only =
                [opening, header("grpc-status", "12"), header("grpc-message", "unknown service")];
            stream.write_all(&frame(HEADERS, END_HEADERS | END_STREAM, id, &only.concat()))?;
            continue;
        }
        let is_ready = [2 << 3, u8::from(runtime == Runtime::Answers)];
        let status = field(1, &field(1, &[&field(1, b"NetworkReady")[..], &is_ready].concat()));
        let message = [&[0, 0, 0, 0, status.len() as u8][..], &status].concat();
        stream.write_all(&frame(HEADERS, END_HEADERS, id, &opening))?;
        stream.write_all(&frame(DATA, 0, id, &message))?;
        stream.write_all(&frame(
            HEADERS,
            END_HEADERS | END_STREAM,
            id,
            &header("grpc-status", "0"),
        ))?;
    }
}

/// A child that ends with the test.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// `openssl s_server`, on a port of its choosing.
pub struct Tls {
    pub address: String,
    _server: Running,
    folder: TempDir,
}

impl Tls {
    pub fn serve((certificate, key): &(String, String)) -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("own.pem"), format!("{certificate}{key}")).unwrap();
        let mut server = Command::new(program("openssl")?);
        server
            .args("s_server -accept 127.0.0.1:0 -cert own.pem -HTTP".split(' '))
            .current_dir(&folder);
        let mut server =
            Running(server.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let mut lines =
            BufReader::new(server.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let address =
            lines.find_map(|line| Some(line.strip_prefix("ACCEPT ")?.to_owned())).unwrap();
        let tls = Self { address, _server: server, folder };
        tls.set_clock(0);
        Some(tls)
    }

    /// Its answers are dated this many days from now.
    pub fn set_clock(&self, days: i64) {
        let date = (Timestamp::now() + SignedDuration::from_hours(24 * days))
            .strftime("%a, %d %b %Y %T GMT");
        let answer = format!("HTTP/1.0 401 Unauthorized\r\nDate: {date}\r\n\r\n");
        std::fs::write(self.folder.path().join("livez"), answer).unwrap();
    }

    pub fn port(&self) -> &str {
        self.address.rsplit_once(':').unwrap().1
    }
}
